//! A minimal HTTP server. It limits the clients, the size of a request and the time that one takes.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

const CLIENTS: usize = 8;
const REQUEST_LIMIT: usize = 8 * 1024;
/// For the request and the answer together.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Answers `GET /metrics` with `page()`, on threads of its own.
pub fn serve(
    listener: TcpListener,
    page: impl Fn() -> String + Send + Sync + 'static,
) -> io::Result<()> {
    let page = Arc::new(page);
    let accept = move || {
        for client in listener.incoming() {
            match client {
                Ok(client) if Arc::strong_count(&page) <= CLIENTS => {
                    let page = Arc::clone(&page);
                    let _ = thread::Builder::new().spawn(move || answer(client, &*page));
                }
                Ok(_one_too_many) => {}
                // Probably out of file descriptors, so an immediate retry would fail too.
                Err(_) => thread::sleep(Duration::from_millis(100)),
            }
        }
    };
    thread::Builder::new().name("metrics".to_owned()).spawn(accept).map(drop)
}

fn answer(stream: TcpStream, page: &impl Fn() -> String) -> io::Result<()> {
    let mut client = Client { stream, deadline: Instant::now() + TIMEOUT };
    let request = client.request()?;
    let mut words = request.as_deref().unwrap_or_default().split([' ', '?']);
    let method = words.next();
    let (status, body) = match (method, words.next()) {
        _ if request.is_none() => ("431 Request Header Fields Too Large", String::new()),
        (Some("GET" | "HEAD"), Some("/metrics")) => ("200 OK", page()),
        (Some("GET" | "HEAD"), _) => ("404 Not Found", "The metrics are at /metrics.\n".to_owned()),
        _ => ("405 Method Not Allowed", String::new()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    client.send((head + if method == Some("HEAD") { "" } else { &body }).as_bytes())
}

struct Client {
    stream: TcpStream,
    deadline: Instant,
}

impl Client {
    /// The request up to its blank line, unless that is too long.
    fn request(&mut self) -> io::Result<Option<String>> {
        let (mut request, mut length) = ([0; REQUEST_LIMIT], 0);
        while length < REQUEST_LIMIT {
            self.stream.set_read_timeout(self.time_left())?;
            match self.stream.read(&mut request[length..])? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                more => length += more,
            }
            if request[..length].ends_with(b"\n\r\n") || request[..length].ends_with(b"\n\n") {
                return Ok(Some(String::from_utf8_lossy(&request[..length]).into_owned()));
            }
        }
        Ok(None)
    }

    fn send(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            self.stream.set_write_timeout(self.time_left())?;
            bytes = &bytes[self.stream.write(bytes)?..];
        }
        Ok(())
    }

    /// Setting a timeout of zero is an error, which ends the exchange.
    fn time_left(&self) -> Option<Duration> {
        Some(self.deadline.saturating_duration_since(Instant::now()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_answers_beside_a_silent_client_and_refuses_what_is_no_scrape() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        serve(listener, || "up 1\n".to_owned()).unwrap();
        let _silent = TcpStream::connect(address).unwrap();
        for (request, status, end) in [
            ("GET /metrics?x=1 HTTP/1.1\r\nHost: a\r\n\r\n", "200", "\r\n\r\nup 1\n"),
            ("HEAD /metrics HTTP/1.0\n\n", "200", "\r\n\r\n"),
            ("GET / HTTP/1.1\r\n\r\n", "404", "/metrics.\n"),
            ("PUT /metrics HTTP/1.1\r\n\r\n", "405", "\r\n\r\n"),
            (&"x".repeat(REQUEST_LIMIT), "431", "\r\n\r\n"),
        ] {
            let mut client = TcpStream::connect(address).unwrap();
            client.write_all(request.as_bytes()).unwrap();
            let answer = io::read_to_string(client).unwrap();
            assert!(
                answer.starts_with(&format!("HTTP/1.1 {status} ")) && answer.ends_with(end),
                "{answer}"
            );
        }
    }
}
