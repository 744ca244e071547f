//! The page's server. Other web sites can neither read nor drive it: each address starts with a
//! random token, and a request must name this very host and come from no other origin.

use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use parking_lot::Mutex;
use serde_json::{Value, json};
use skipstone::Options;

use super::api::Session;
use super::http::{Connection, Request, Response};
use crate::input::keyspace::KeyspaceFlag;
use crate::output::text::{ByteFormat, print_message};

/// A browser opens up to six connections. Those beyond the workers wait in the listen backlog.
const WORKER_COUNT: usize = 16;
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct View {
    /// A store, which is only read [default: a playground in memory]
    #[arg(id = "dir")]
    dir: Option<PathBuf>,
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
    #[command(flatten)]
    keyspace: KeyspaceFlag,
    #[command(flatten)]
    byte_format: ByteFormat,
}

struct Server {
    listener: TcpListener,
    port: u16,
    /// `/TOKEN/`, the prefix of every authorized path.
    root_path: String,
    session: Mutex<Session>,
}

pub fn serve(args: &View, out: &mut impl Write) -> Result<()> {
    let session = match &args.dir {
        Some(dir) => {
            let db = crate::input::store::open(Options::new(), dir)?;
            Session::from_store(
                dir.display().to_string(),
                args.keyspace.find(&db)?,
                db,
                args.byte_format,
            )
        }
        None => Session::create_playground(args.byte_format)?,
    };
    let port = args.port.unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot listen on port {port}"))?;
    let port = listener.local_addr()?.port();
    let mut token = [0; 16];
    getrandom::fill(&mut token)
        .map_err(|error| anyhow!("cannot generate a random token: {error}"))?;
    let root_path = format!("/{}/", const_hex::encode(token));
    let server = Arc::new(Server { listener, port, root_path, session: Mutex::new(session) });
    for _ in 1..WORKER_COUNT {
        let server = Arc::clone(&server);
        thread::Builder::new()
            .spawn(move || server.run_worker())
            .context("cannot start a worker thread")?;
    }

    writeln!(out, "http://127.0.0.1:{port}{}", server.root_path).and_then(|()| out.flush())?;
    print_message("Open that address in a browser. Ctrl-C stops the server.");
    server.run_worker()
}

impl Server {
    fn run_worker(&self) -> ! {
        loop {
            match self.listener.accept() {
                // A client that disconnects or times out needs no response.
                Ok((stream, _)) => _ = self.handle_connection(stream),
                // Such errors are transient: an aborted connection, or no free file descriptor.
                Err(_) => thread::sleep(ACCEPT_RETRY_INTERVAL),
            }
        }
    }

    fn handle_connection(&self, stream: TcpStream) -> io::Result<()> {
        let mut connection = Connection::new(stream);
        let response = match connection.read_request()? {
            Ok(request) => self.route_request(&request, &mut connection),
            Err(response) => response,
        };
        connection.respond(&response)
    }

    fn route_request(&self, request: &Request, connection: &mut Connection) -> Response {
        let path = request.path.strip_prefix(&self.root_path);
        let Some(path) = path.filter(|_| self.is_same_origin(request)) else {
            let text = "Open the address that `skipstone view` printed.";
            return Response::from_text("403 Forbidden", text);
        };
        let (status, media_type, body) = match (request.method.as_str(), path) {
            ("GET", "") => ("200 OK", "text/html", include_str!("page.html").into()),
            ("GET", "page.css") => ("200 OK", "text/css", include_str!("page.css").into()),
            ("GET", "page.js") => ("200 OK", "text/javascript", include_str!("page.js").into()),
            ("POST", "api") => match self.call_api(request, connection) {
                Ok(result) => ("200 OK", "application/json", result.to_string()),
                Err(error) => {
                    let body = json!({ "error": format!("{error:#}") });
                    ("400 Bad Request", "application/json", body.to_string())
                }
            },
            _ => return Response::from_text("404 Not Found", "There is no such page."),
        };
        Response { status, media_type, body }
    }

    fn is_same_origin(&self, request: &Request) -> bool {
        let is_own_host = |host: &str| {
            ["127.0.0.1", "localhost"].iter().any(|name| host == format!("{name}:{}", self.port))
        };
        let is_own_origin = |origin: &str| origin.strip_prefix("http://").is_some_and(is_own_host);
        request.get_header_values("Host").next().is_some()
            && request.get_header_values("Host").all(is_own_host)
            && request.get_header_values("Origin").all(is_own_origin)
    }

    fn call_api(&self, request: &Request, connection: &mut Connection) -> Result<Value> {
        let body = connection.read_body(request)?;
        let arguments = serde_json::from_slice(body).context("the request body is not JSON")?;
        self.session.lock().handle_request(&arguments)
    }
}
