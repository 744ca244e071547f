//! Tests of the storage, and of clusters of node processes.

#[cfg(unix)]
mod cluster;
mod power_loss;
#[cfg(unix)]
mod processes;
mod storage;
