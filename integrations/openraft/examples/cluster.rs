//! Runs three nodes on 127.0.0.1, and executes commands from standard input.

use std::error::Error;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::ExitCode;

use skipstone::Db;
use skipstone_openraft::{Addresses, Client, Command, Node};
use tokio::runtime::Runtime;

const COMMANDS: &str = "put KEY VALUE, get KEY, remove KEY, status, stop NODE, quit";

fn main() -> ExitCode {
    let outcome = match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [directory] if !directory.as_encoded_bytes().starts_with(b"-") => {
            run_cluster(directory.as_ref())
        }
        _ => Err("usage: cargo run --example cluster DIRECTORY".into()),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run_cluster(directory: &Path) -> Result<(), Box<dyn Error>> {
    let (mut listeners, mut addresses) = (Vec::new(), Addresses::new());
    for id in 1..=3 {
        // With port 0, the operating system chooses a free port.
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        addresses.insert(id, listener.local_addr()?);
        listeners.push((id, listener));
    }
    let config = openraft::Config {
        heartbeat_interval: 100,
        election_timeout_min: 500,
        election_timeout_max: 1000,
        ..Default::default()
    };
    let runtime = Runtime::new()?;
    let mut nodes = Vec::new();
    for (id, listener) in listeners {
        let db = Db::open(directory.join(format!("node{id}")))?;
        nodes.push(runtime.block_on(Node::start(id, &db, listener, &addresses, config.clone()))?);
        eprintln!("node {id} listens on {}", addresses[&id]);
    }
    eprintln!("commands: {COMMANDS}");

    let mut client = Client::new(&addresses);
    for line in io::stdin().lines() {
        let line = line?;
        let outcome = match line.split_whitespace().collect::<Vec<_>>()[..] {
            [] => continue,
            ["quit"] => break,
            ["put", key, ref words @ ..] if !words.is_empty() => {
                client.put(key.to_owned(), words.join(" ")).map(|()| "ok".to_owned())
            }
            ["get", key] => client.get(key.to_owned()).map(|value| {
                value.map_or("not found".into(), |value| String::from_utf8_lossy(&value).into())
            }),
            ["remove", key] => {
                client.write(Command(vec![(key.to_owned().into(), None)])).map(|()| "ok".to_owned())
            }
            ["status"] => (1..=3)
                .map(|id| format_status(&client, id))
                .collect::<io::Result<Vec<_>>>()
                .map(|lines| lines.join("\n")),
            ["stop", id @ ("1" | "2" | "3")] => {
                runtime.block_on(nodes[id.parse::<usize>()? - 1].raft.shutdown())?;
                Ok("ok".to_owned())
            }
            _ => Err(io::Error::other(format!(
                "invalid command `{line}`; expected one of: {COMMANDS}"
            ))),
        };
        match outcome {
            Ok(output) => println!("{output}"),
            Err(error) => eprintln!("error: {error}"),
        }
    }
    // No write needs a clean shutdown, so pending RPCs are not awaited.
    runtime.shutdown_background();
    Ok(())
}

fn format_status(client: &Client, id: u64) -> io::Result<String> {
    let status = client.get_status(id)?;
    let applied_count = status.applied_index.map_or(0, |index| index + 1);
    Ok(format!("node {id}: {:?}, {applied_count} log entries applied", status.state))
}
