//! How each kind of client reaches a deployment.

use redis::cluster::ClusterClient;
use redis::io::tcp::TcpSettings;
use redis::{Client, ConnectionLike, IntoConnectionInfo, TlsCertificates};
use redlatch::LockClient;

#[derive(Clone)]
pub struct Endpoint {
    /// In redlatch's syntax.
    pub url: String,
    /// The certificate authority of a TLS server, as PEM.
    pub ca: Option<String>,
}

impl Endpoint {
    pub fn plain(url: impl Into<String>) -> Self {
        Self { url: url.into(), ca: None }
    }

    /// A client with the default settings.
    pub fn redlatch(&self) -> LockClient {
        let builder = LockClient::builder(&self.url);
        #[cfg(feature = "tls")]
        let builder = match &self.ca {
            Some(ca) => builder.tls_ca(ca.as_str()),
            None => builder,
        };
        builder.build().expect("connect redlatch")
    }

    /// A client of the redis crate for a single server.
    pub fn client(&self) -> Client {
        let info = self.url.as_str().into_connection_info().expect("a URL of one server");
        let info = info.set_tcp_settings(no_delay());
        let client = match &self.ca {
            None => Client::open(info),
            Some(ca) => {
                let root_cert = Some(ca.clone().into_bytes());
                Client::build_with_tls(info, TlsCertificates { client_tls: None, root_cert })
            }
        };
        client.expect("valid client settings")
    }

    /// A connection for one thread. In a Cluster it has a socket to each node.
    pub fn connection(&self) -> Box<dyn ConnectionLike + Send> {
        let Some(seeds) = self.url.strip_prefix("redis+cluster://") else {
            return Box::new(self.client().get_connection().expect("connect"));
        };
        let seeds = seeds.split(',').map(|seed| format!("redis://{seed}"));
        let client = ClusterClient::builder(seeds).tcp_settings(no_delay()).build();
        Box::new(client.and_then(|client| client.get_connection()).expect("connect to the cluster"))
    }
}

fn no_delay() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}
