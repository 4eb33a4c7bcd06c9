//! Reads URLs. No message here repeats any part of one, since any part may be a password.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo};

use super::credentials::Credentials;
use crate::base::error::Error;

const SENTINEL_PORT: u16 = 26379;

/// Where Redis is: a URL, or a [`redis::ConnectionInfo`].
///
/// | Deployment | URL |
/// |---|---|
/// | One server | `redis://[[user]:password@]host[:port][/db]` |
/// | Unix socket | `unix:///path[?db=0&user=u&pass=p]` |
/// | Sentinel | `redis+sentinel://[[user]:password@]host[:port],…/service[/db][?sentinel_username=u&sentinel_password=p]` |
/// | Cluster | `redis+cluster://[[user]:password@]host[:port],…` |
///
/// Write `rediss` for `redis` to use TLS, with the `tls` feature.
#[derive(Clone, Debug)]
pub struct Target(pub(crate) Result<Location, Error>);

#[derive(Clone, Debug)]
pub(crate) struct Location {
    pub topology: Topology,
    pub tls: bool,
    pub database: i64,
    pub credentials: Option<Credentials>,
}

#[derive(Clone, Debug)]
pub(crate) enum Topology {
    Single(Address),
    Sentinel(Sentinels),
    Cluster(Vec<Address>),
}

#[derive(Clone, Debug)]
pub(crate) struct Sentinels {
    pub addresses: Vec<Address>,
    pub service: String,
    pub credentials: Option<Credentials>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Address {
    Tcp(String, u16),
    Unix(PathBuf),
}

impl Address {
    /// An address that the server here reported. A cluster node may leave out the host.
    pub(super) fn peer(&self, host: &str, port: u16) -> Self {
        match (self, host) {
            (Self::Tcp(own, _), "" | "?") => Self::Tcp(own.clone(), port),
            _ => Self::Tcp(host.to_owned(), port),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

impl From<&str> for Target {
    fn from(url: &str) -> Self {
        Self(parse(url.trim()))
    }
}

impl From<&String> for Target {
    fn from(url: &String) -> Self {
        url.as_str().into()
    }
}

impl From<String> for Target {
    fn from(url: String) -> Self {
        url.as_str().into()
    }
}

impl From<ConnectionInfo> for Target {
    fn from(info: ConnectionInfo) -> Self {
        Self(single(&info))
    }
}

fn bad_url(problem: impl fmt::Display) -> Error {
    Error::config(format!("bad Redis URL: {problem}"))
}

fn parse(url: &str) -> Result<Location, Error> {
    let unknown = || {
        bad_url(
            "it must begin with redis://, rediss://, unix://, redis+sentinel:// or redis+cluster://",
        )
    };
    let (scheme, rest) = url.split_once(':').ok_or_else(unknown)?;
    let scheme = scheme.to_ascii_lowercase().replace("valkey", "redis");
    let (family, kind) = scheme.split_once('+').unwrap_or((&scheme, ""));
    match (family, kind, rest.strip_prefix("//")) {
        ("unix", "", _) | ("redis", "unix", _) => {
            let authority = rest.strip_prefix("//").and_then(|it| it.split('/').next());
            if authority.is_some_and(|it| it.contains('@')) || rest.contains('#') {
                return Err(bad_url(
                    "give a socket's credentials as ?user=&pass=, percent-encoded",
                ));
            }
            parameters(rest, &["db", "user", "pass", "protocol"])?;
            single(&read(url)?)
        }
        ("redis" | "rediss", "" | "sentinel" | "cluster", Some(rest)) => {
            Ok(Location { tls: family == "rediss", ..parse_tcp(kind, rest)? })
        }
        _ => Err(unknown()),
    }
}

fn parse_tcp(kind: &str, rest: &str) -> Result<Location, Error> {
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    // Either would make part of a password pass for a host, and so show in errors.
    if tail.contains(['@', '#']) {
        return Err(bad_url(
            "percent-encode any '/', '?', '#' or '@' in a password; #insecure is not supported",
        ));
    }
    let (user_info, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    if hosts.contains('=')
        || user_info.split_once('@').is_some_and(|(_, later)| later.contains(','))
    {
        return Err(bad_url("give credentials once, as user:password@ before the first host"));
    }
    let mut path = tail.split('?').next().unwrap_or_default().trim_matches('/');
    let default_port = |host: &str| match host.rsplit(']').next() {
        Some(end) if kind == "sentinel" && !end.contains(':') => format!(":{SENTINEL_PORT}"),
        _ => String::new(),
    };
    let addresses = hosts
        .split(',')
        .map(str::trim)
        .map(|host| address(&read(&format!("redis://{host}{}", default_port(host)))?))
        .collect::<Result<Vec<_>, _>>()?;

    let topology = if kind == "sentinel" {
        let values = parameters(tail, &["sentinel_username", "sentinel_password"])?;
        let service;
        (service, path) = path.split_once('/').unwrap_or((path, ""));
        if service.is_empty() {
            return Err(bad_url("the hosts must be followed by /<service name>"));
        }
        Topology::Sentinel(Sentinels {
            addresses,
            service: decode(service)?,
            credentials: Credentials::from_parts(values[0].as_deref(), values[1].as_deref()),
        })
    } else {
        parameters(tail, &["protocol"])?;
        match (kind, &addresses[..]) {
            ("cluster", _) => Topology::Cluster(addresses),
            (_, [address]) => Topology::Single(address.clone()),
            _ => {
                return Err(bad_url("several hosts need redis+cluster:// or redis+sentinel://"));
            }
        }
    };
    let location = single(&read(&format!("redis://{user_info}host/{path}"))?)?;
    if kind == "cluster" && location.database != 0 {
        return Err(bad_url("a cluster has only database 0"));
    }
    Ok(Location { topology, ..location })
}

/// The value of each `allowed` parameter. An ignored `?db=2` would put locks in the wrong place,
/// so any other is refused.
fn parameters(url: &str, allowed: &[&str]) -> Result<Vec<Option<String>>, Error> {
    let mut values = vec![None; allowed.len()];
    let query = url.split_once('?').unwrap_or_default().1;
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let index = allowed.iter().position(|known| *known == name).ok_or_else(|| {
            bad_url(format!("it has a query parameter other than {}", allowed.join(", ")))
        })?;
        values[index] = Some(decode(value)?);
    }
    Ok(values)
}

fn decode(text: &str) -> Result<String, Error> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(bad_url)?.into_owned())
}

fn read(url: &str) -> Result<ConnectionInfo, Error> {
    url.into_connection_info().map_err(|error| match error.detail() {
        // A detail would quote the URL.
        Some(_) => bad_url("its protocol parameter is not valid"),
        None => bad_url(format!("check its host, port and database ({error})")),
    })
}

fn single(info: &ConnectionInfo) -> Result<Location, Error> {
    let settings = info.redis_settings();
    if settings.db() < 0 {
        return Err(bad_url("the database number cannot be negative"));
    }
    Ok(Location {
        topology: Topology::Single(address(info)?),
        tls: matches!(info.addr(), ConnectionAddr::TcpTls { .. }),
        database: settings.db(),
        credentials: Credentials::from_parts(settings.username(), settings.password()),
    })
}

fn address(info: &ConnectionInfo) -> Result<Address, Error> {
    match info.addr() {
        ConnectionAddr::Tcp(host, port)
        | ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None } => {
            Ok(Address::Tcp(host.clone(), *port))
        }
        ConnectionAddr::Unix(path) => Ok(Address::Unix(path.clone())),
        _ => Err(Error::config(
            "TLS settings cannot be read from a ConnectionInfo: use tls_ca and tls_identity",
        )),
    }
}
