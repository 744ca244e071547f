//! Runtime CPU feature dispatch.

#[cfg(target_arch = "x86_64")]
use super::avx2::Avx2;

/// The default is the portable code.
#[derive(Clone, Copy, Default)]
pub struct Cpu {
    #[cfg(target_arch = "x86_64")]
    pub avx2: Option<Avx2>,
}

impl Cpu {
    pub fn detect() -> Self {
        Self {
            #[cfg(target_arch = "x86_64")]
            avx2: Avx2::detect(),
        }
    }

    /// Calls `work`, of which the compiler makes a copy for each set of instructions. That covers
    /// only what is inlined into it, so `work` and what it calls are marked `#[inline(always)]`.
    #[inline(always)]
    pub fn run<A, B, C, T>(self, work: impl FnOnce(A, B, C) -> T, a: A, b: B, c: C) -> T {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = self.avx2 {
            return avx2.run(work, a, b, c);
        }
        run_portable(work, a, b, c)
    }
}

/// Not inlined on x86-64, where the portable path is rare.
#[cfg_attr(target_arch = "x86_64", inline(never))]
fn run_portable<A, B, C, T>(work: impl FnOnce(A, B, C) -> T, a: A, b: B, c: C) -> T {
    work(a, b, c)
}
