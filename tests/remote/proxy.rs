//! A proxy on 127.0.0.1 in front of the S3 server. It records the requests, and can inject faults.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use skipstone::remote::Location;

/// What the proxy does with one request.
pub enum Action {
    Pass,
    /// The server never sees it, and the connection is closed.
    Lose,
    /// The server acts on it, and only this share of its reply's body arrives.
    Cut(f64),
    /// The server acts on it, and the connection is closed.
    LoseReply,
    /// The proxy answers with this status, and quotes the request.
    Refuse(&'static str),
    /// The proxy answers with a 307 redirect to this URL.
    Redirect(String),
    /// The proxy answers with a listing of these keys.
    List(Vec<String>),
    /// The server acts on it, and a 412 response becomes a 200.
    HidePreconditionFailure,
}

/// It is given the request's number and first line, and may take its time.
type Rule = Arc<dyn Fn(usize, &str) -> Action + Send + Sync>;

struct State {
    rule: Rule,
    requests: Vec<String>,
}

pub struct Proxy {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn new() -> Self {
        let server = std::env::var("SKIPSTONE_TEST_S3").expect("run this under .ci/s3");
        let server: SocketAddr = server.parse().unwrap();
        assert!(server.ip().is_loopback());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State {
            rule: Arc::new(|_, _| Action::Pass),
            requests: Vec::new(),
        }));
        let proxy = Self { address: listener.local_addr().unwrap(), state: state.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || serve(client, server, &state));
            }
        });
        proxy
    }

    /// Also numbers the requests from 0 again.
    pub fn set_rule(&self, rule: impl Fn(usize, &str) -> Action + Send + Sync + 'static) {
        *self.state.lock().unwrap() = State { rule: Arc::new(rule), requests: Vec::new() };
    }

    /// From request `first` on, answers none before `count` of them have arrived.
    pub fn require_concurrent_requests(&self, first: usize, count: u64) {
        let arrived = Arc::new(AtomicUsize::new(0));
        self.set_rule(move |number, _| {
            arrived.fetch_add(1, SeqCst);
            let is_due = |_| {
                thread::sleep(Duration::from_millis(5));
                number < first || arrived.load(SeqCst) >= first + count as usize
            };
            if (0..2000).any(is_due) { Action::Pass } else { Action::Refuse("400 Alone") }
        });
    }

    /// The first line of each request since the last call or rule.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }

    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let given = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
            .map(|name| (name, std::env::var(name).unwrap()));
        [&given[..], &[("AWS_ENDPOINT_URL", format!("http://{}", self.address))]].concat()
    }

    pub fn location(&self, url: &str) -> Location {
        Location::with_variables(url, self.variables())
    }
}

/// A URL that nothing has used.
pub fn new_url() -> String {
    format!("s3://stores/{:016x}", fastrand::u64(..))
}

/// The head and the body. A reply in chunks is passed on as it is.
fn read_message(from: &mut impl BufRead) -> io::Result<(String, Vec<u8>)> {
    let mut head = String::new();
    let mut read_to = |text: &mut String, end: &str| {
        while !text.ends_with(end) {
            if from.read_line(text)? == 0 {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof));
            }
        }
        Ok(())
    };
    read_to(&mut head, "\r\n\r\n")?;
    let lower = head.to_ascii_lowercase();
    if lower.contains("transfer-encoding: chunked") {
        let mut chunks = String::new();
        return read_to(&mut chunks, "\r\n0\r\n\r\n").map(|()| (head, chunks.into()));
    }
    let len = lower.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; len.unwrap_or(0)];
    from.read_exact(&mut body).map(|()| (head, body))
}

fn serve(client: TcpStream, server: SocketAddr, state: &Mutex<State>) -> io::Result<()> {
    let server = TcpStream::connect(server)?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (mut requests, mut replies) = (BufReader::new(&client), BufReader::new(&server));
    let send = |mut to: &TcpStream, head: &str, body: &[u8]| {
        to.write_all(&[head.as_bytes(), body].concat())
    };
    let respond = |status: &str, body: &str| {
        let head = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n", body.len());
        send(&client, &head, body.as_bytes())
    };
    loop {
        let (head, body) = read_message(&mut requests)?;
        let line = head.lines().next().unwrap();
        let (number, rule) = {
            let mut state = state.lock().unwrap();
            state.requests.push(line.into());
            (state.requests.len() - 1, state.rule.clone())
        };
        let action = rule(number, line);
        match action {
            Action::Lose => return Ok(()),
            Action::Refuse(status) => {
                let body = format!("<Error><Code>Refused</Code><Request>{head}</Request></Error>");
                respond(status, &body)?;
                continue;
            }
            Action::Redirect(url) => {
                respond(&format!("307 Temporary Redirect\r\nlocation: {url}"), "")?;
                continue;
            }
            Action::List(keys) => {
                let entries = String::from_iter(keys.iter().map(|key| {
                    let time = "<LastModified>2020-01-01T00:00:00Z</LastModified>";
                    format!("<Contents><Key>{key}</Key><Size>1</Size>{time}</Contents>")
                }));
                respond("200 OK", &format!("<ListBucketResult>{entries}</ListBucketResult>"))?;
                continue;
            }
            _ => send(&server, &head, &body)?,
        }
        let (head, body) = read_message(&mut replies)?;
        match action {
            Action::LoseReply => return Ok(()),
            Action::HidePreconditionFailure if head.starts_with("HTTP/1.1 412") => {
                respond("200 OK\r\netag: \"0\"", "")?;
            }
            Action::Cut(share) => {
                return send(&client, &head, &body[..(body.len() as f64 * share) as usize]);
            }
            _ => send(&client, &head, &body)?,
        }
    }
}
