//! One worker's own way to every node, so that its traffic can fail while the others' flows.
//!
//! Sentinels and Cluster nodes tell clients their real addresses, which would lead around the
//! proxies. A relay in front of each proxy puts the relays' ports in their place.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use crate::support::proxy::Proxy;

const HOST: &str = "127.0.0.1";

pub struct Network {
    proxies: Vec<Proxy>,
    ports: Arc<Ports>,
}

/// Each node's port, and the one to use in its place. Both have five digits, so replacing one with
/// the other leaves the lengths in a reply right.
struct Ports(Vec<(u16, u16)>);

impl Network {
    pub fn to(nodes: &[u16]) -> Network {
        let proxies: Vec<Proxy> = nodes.iter().map(|&node| Proxy::to(node)).collect();
        if let ([node], [proxy]) = (nodes, &proxies[..]) {
            let ports = Arc::new(Ports(vec![(*node, proxy.port())]));
            return Network { proxies, ports };
        }
        let bind = |_| TcpListener::bind((HOST, 0)).expect("bind a relay");
        let relays: Vec<TcpListener> = nodes.iter().map(bind).collect();
        let port = |relay: &TcpListener| relay.local_addr().expect("a relay's address").port();
        let pairs = nodes.iter().copied().zip(relays.iter().map(port));
        let ports = Arc::new(Ports(pairs.collect()));
        for (listener, proxy) in relays.into_iter().zip(&proxies) {
            let (proxy, ports) = (proxy.port(), ports.clone());
            thread::spawn(move || {
                for client in listener.incoming().flatten() {
                    let ports = ports.clone();
                    thread::spawn(move || relay(&client, proxy, &ports));
                }
            });
        }
        Network { proxies, ports }
    }

    /// The deployment's `url`, by way of this network.
    pub fn url(&self, url: &str) -> String {
        self.ports.translate(url)
    }

    pub fn proxies(&self) -> &[Proxy] {
        &self.proxies
    }
}

impl Ports {
    /// Replaces whole numbers only. Nothing else in a reply here falls in the range of ports,
    /// unless a process id does, which no one reads.
    fn translate(&self, text: &str) -> String {
        let is_boundary = |c: char| !c.is_ascii_alphanumeric();
        let mut translated = String::with_capacity(text.len());
        for piece in text.split_inclusive(is_boundary) {
            let word = piece.trim_end_matches(is_boundary);
            match self.0.iter().find(|(node, _)| word.len() == 5 && word.parse() == Ok(*node)) {
                Some((_, relay)) => translated += &format!("{relay}{}", &piece[word.len()..]),
                None => translated += piece,
            }
        }
        translated
    }
}

fn relay(client: &TcpStream, proxy: u16, ports: &Ports) -> io::Result<()> {
    let server = &TcpStream::connect((HOST, proxy))?;
    thread::scope(|scope| {
        scope.spawn(|| copy(client, server, |_| None));
        copy(server, client, |reply| {
            let text = str::from_utf8(reply).ok()?;
            text.contains(HOST).then(|| ports.translate(text))
        })
    })
}

/// Copies until `from` ends, and passes the end on.
fn copy(
    mut from: &TcpStream,
    mut to: &TcpStream,
    edit: impl Fn(&[u8]) -> Option<String>,
) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = vec![0; 64 * 1024];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let bytes = &buffer[..length];
        let edited = edit(bytes);
        if to.write_all(edited.as_ref().map_or(bytes, String::as_bytes)).is_err() {
            break;
        }
    }
    to.shutdown(Shutdown::Both)
}
