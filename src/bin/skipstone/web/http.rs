//! The subset of HTTP/1.1 that the page needs: one request for each connection.
//!
//! Any local process can connect, and any web page can send a request. So each request is bounded
//! in size and in time, and its body is read only on demand, after the caller has authorized it.

use std::fmt::Write as _;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

/// The request line and the headers. Browsers also send the cookies of every other local server.
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADER_COUNT: usize = 100;
const MAX_BODY_BYTES: usize = 1 << 20;
/// For the whole request, so that a slow client cannot hold a worker.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

const SECURITY_HEADERS: [(&str, &str); 4] = [
    (
        "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    ),
    ("Referrer-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "no-store"),
];

pub struct Request {
    pub method: String,
    pub path: String,
    headers: Vec<(String, String)>,
}

impl Request {
    pub fn get_header_values(&self, name: &str) -> impl Iterator<Item = &str> {
        let matches = self.headers.iter().filter(|(other, _)| other.eq_ignore_ascii_case(name));
        matches.map(|(_, value)| value.as_str())
    }
}

pub struct Response {
    /// The status code and its reason phrase.
    pub status: &'static str,
    pub media_type: &'static str,
    pub body: String,
}

impl Response {
    pub fn from_text(status: &'static str, text: &str) -> Self {
        Self { status, media_type: "text/plain", body: text.into() }
    }
}

pub struct Connection {
    stream: TcpStream,
    read_deadline: Instant,
    /// Bytes that were received and not yet consumed.
    buffer: Vec<u8>,
}

impl Connection {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream, read_deadline: Instant::now() + READ_TIMEOUT, buffer: Vec::new() }
    }

    /// Reads the request line and the headers. The inner error is the response to an invalid request.
    pub fn read_request(&mut self) -> io::Result<Result<Request, Response>> {
        loop {
            self.fill_buffer()?;
            let mut headers = [httparse::EMPTY_HEADER; MAX_HEADER_COUNT];
            let mut parsed = httparse::Request::new(&mut headers);
            let status = match parsed.parse(&self.buffer[..self.buffer.len().min(MAX_HEAD_BYTES)]) {
                Ok(httparse::Status::Complete(head_bytes)) => {
                    let headers = parsed.headers.iter().map(|header| {
                        (header.name.into(), String::from_utf8_lossy(header.value).into())
                    });
                    let request = Request {
                        method: parsed.method.unwrap_or_default().into(),
                        path: parsed.path.unwrap_or_default().into(),
                        headers: headers.collect(),
                    };
                    self.buffer.drain(..head_bytes);
                    return Ok(Ok(request));
                }
                Ok(httparse::Status::Partial) if self.buffer.len() < MAX_HEAD_BYTES => continue,
                Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                    "431 Request Header Fields Too Large"
                }
                Err(_) => "400 Bad Request",
            };
            return Ok(Err(Response::from_text(status, status)));
        }
    }

    /// Fails with `InvalidInput` unless the body has one `Content-Length`, within the limit.
    pub fn read_body(&mut self, request: &Request) -> io::Result<&[u8]> {
        let is_chunked = request.get_header_values("Transfer-Encoding").next().is_some();
        let lengths = request.get_header_values("Content-Length").map(str::parse::<usize>);
        let body_bytes = match Vec::from_iter(lengths)[..] {
            [Ok(body_bytes)] if body_bytes <= MAX_BODY_BYTES && !is_chunked => body_bytes,
            _ => {
                let message =
                    format!("the request needs a Content-Length of at most {MAX_BODY_BYTES} bytes");
                return Err(io::Error::new(ErrorKind::InvalidInput, message));
            }
        };
        while self.buffer.len() < body_bytes {
            self.fill_buffer()?;
        }
        Ok(&self.buffer[..body_bytes])
    }

    /// Sends `response` and closes the connection.
    pub fn respond(mut self, response: &Response) -> io::Result<()> {
        let Response { status, media_type, body } = response;
        let mut message = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {media_type}; charset=utf-8\r\n\
             Content-Length: {}\r\nConnection: close\r\n",
            body.len()
        );
        for (name, value) in SECURITY_HEADERS {
            let _ = write!(message, "{name}: {value}\r\n");
        }
        message.extend(["\r\n", body]);
        self.stream.set_nodelay(true)?;
        self.stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
        self.stream.write_all(message.as_bytes())?;
        self.stream.shutdown(Shutdown::Write)?;
        // Closing with unread input resets the connection, which can discard the response.
        while self.fill_buffer().is_ok() {
            self.buffer.clear();
        }
        Ok(())
    }

    /// Fails at the end of the stream, and after `read_deadline`.
    fn fill_buffer(&mut self) -> io::Result<()> {
        let timeout = self.read_deadline.checked_duration_since(Instant::now());
        self.stream.set_read_timeout(Some(timeout.ok_or(ErrorKind::TimedOut)?))?;
        let mut chunk = [0; 8 << 10];
        match self.stream.read(&mut chunk) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(length) => self.buffer.extend_from_slice(&chunk[..length]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
