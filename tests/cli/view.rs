//! The server of `view`, without a browser.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use ureq::Agent;

use crate::shell::{BINARY, Shell};

/// A server on loopback, which is stopped when this is dropped.
pub struct Server {
    child: Child,
    pub address: String,
}

impl Server {
    /// Waits for the line of output in which `address` finds one.
    pub fn start(command: &mut Command, address: impl Fn(&str) -> Option<String>) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        let address = lines.find_map(|line| address(&line.unwrap())).unwrap();
        Self { child, address }
    }

    pub fn view(shell: &Shell, args: &[&str]) -> Self {
        let mut command = Command::new(BINARY);
        Self::start(command.current_dir(&shell.0).arg("view").args(args), |line| Some(line.into()))
    }

    /// The `host:port` and the token of the address.
    fn split_address(&self) -> (&str, &str) {
        self.address.trim_start_matches("http://").trim_end_matches('/').split_once('/').unwrap()
    }

    fn send_raw_request(&self, request: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.split_address().0).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    pub fn call_api(&self, request: Value) -> Value {
        post(&format!("{}api", self.address), &request)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

pub fn client() -> Agent {
    Agent::config_builder().proxy(None).http_status_as_error(false).build().into()
}

pub fn post(address: &str, body: &Value) -> Value {
    let mut response = client().post(address).send(body.to_string()).unwrap();
    serde_json::from_reader(response.body_mut().as_reader()).unwrap()
}

#[test]
fn only_its_own_page_can_reach_the_server() {
    let shell = Shell::new();
    let (view, other) = (Server::view(&shell, &[]), Server::view(&shell, &[]));
    let split = |server: &Server| {
        let (origin, token) = server.address.trim_end_matches('/').rsplit_once('/').unwrap();
        (origin.to_string(), token.to_string())
    };
    let ((origin, token), (other_origin, other_token)) = (split(&view), split(&other));
    assert!(origin.starts_with("http://127.0.0.1:"));
    let status = |token: &str, (name, value): (&str, &str)| {
        let request = client().post(format!("{origin}/{token}/api")).header(name, value);
        request.send(r#"{"action": "add"}"#).unwrap().status()
    };
    let before = view.call_api(json!({ "action": "store" }));
    assert_eq!(status(&other_token, ("Origin", &origin)), 403);
    assert_eq!(status(&token, ("Origin", &other_origin)), 403);
    assert_eq!(status(&token, ("Origin", "null")), 403);
    assert_eq!(status(&token, ("Host", "elsewhere.invalid")), 403);
    assert_eq!(view.call_api(json!({ "action": "store" })), before);
    assert_eq!(status(&token, ("Origin", &origin)), 200);
    assert_ne!(view.call_api(json!({ "action": "store" })), before);
}

#[test]
fn the_playground_wastes_visibly_less_with_more_bits() {
    let view = Server::view(&Shell::new(), &[]);
    let wasted = ["2", "5", "10"].map(|bits| {
        let request = json!({ "action": "filters", "filter": "classic", "bits_per_key": bits });
        view.call_api(request)["trial"]["wasted"].as_u64().unwrap()
    });
    assert!(wasted[0] > 2 * wasted[1] && wasted[1] > 4 * wasted[2], "{wasted:?}");
}

#[test]
fn store_on_disk_is_read_only() {
    let shell = Shell::with_file("keys", "apple\tred\npear\tgreen\n");
    shell.output("load db keys");
    let view = Server::view(&shell, &["db"]);
    let response = view.call_api(json!({ "action": "lookup", "key": "pear" }));
    assert_eq!(response["lookup"]["text"], "found `green`: 1 block read, 0 avoided");
    for action in ["insert", "delete", "add", "flush", "step", "filters", "restart"] {
        let response = view.call_api(json!({ "action": action, "key": "pear", "value": "" }));
        assert_eq!(response["error"], "this store is read-only");
    }
    assert_eq!(shell.output("get db pear"), "green\n");
}

#[test]
fn invalid_request_is_refused_and_the_server_keeps_running() {
    let view = Server::view(&Shell::new(), &[]);
    let (host, token) = view.split_address();
    let authorized = format!("POST /{token}/api HTTP/1.1\r\nHost: {host}\r\n");
    let huge_length = format!("Content-Length: {}\r\n\r\n", i64::MAX);
    let cases = [
        (format!("GET / HTTP/1.1\r\nTE: {}\r\n\r\n", "a;q=NaN,b;q=1,c;q=0.5,".repeat(20)), 403),
        (format!("POST / HTTP/1.1\r\n{huge_length}"), 403),
        (format!("{authorized}{huge_length}"), 400),
        (format!("{authorized}Transfer-Encoding: chunked\r\n\r\n"), 400),
        (format!("GET /{}", "a".repeat(1 << 20)), 431),
        (format!("GET / HTTP/1.1\r\n{}", "A: b\r\n".repeat(1000)), 431),
        ("GET / HTTP/2.0\r\n\r\n".into(), 400),
        ("\0\r\n\r\n".into(), 400),
    ];
    for (request, expected_status) in cases {
        let (mut stream, mut response) = (view.send_raw_request(&request), String::new());
        stream.read_to_string(&mut response).unwrap();
        assert!(response.starts_with(&format!("HTTP/1.1 {expected_status} ")), "{response}");
        assert_eq!(view.call_api(json!({ "action": "store" }))["store"]["name"], "Playground");
    }
}

#[test]
fn incomplete_requests_time_out() {
    let view = Server::view(&Shell::new(), &[]);
    let mut streams = Vec::from_iter((0..20).map(|_| view.send_raw_request("GET / HTTP/1.1\r\n")));
    assert_eq!(streams[0].read(&mut [0]).unwrap(), 0);
    assert_eq!(view.call_api(json!({ "action": "store" }))["store"]["name"], "Playground");
}
