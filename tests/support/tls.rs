//! A server that speaks TLS, with certificates made on the spot.

use std::fs;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use redlatch::{LockClient, LockClientBuilder};
use tempfile::TempDir;

use super::server::{Port, Server};

/// A private CA, and its certificate for a server at 127.0.0.1.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    dir: TempDir,
}

impl Authority {
    /// Makes a CA that nobody trusts yet.
    pub fn generate() -> Authority {
        let dir = TempDir::with_prefix("redlatch-").expect("create a directory");
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let name = format!("CA of {}", dir.path().display());
        params.distinguished_name.push(DnType::CommonName, name);
        let key = KeyPair::generate().expect("generate a key");
        let issuer = CertifiedIssuer::self_signed(params, key).expect("sign the CA");

        let authority = Authority { issuer, dir };
        let (cert, key) = authority.issue("127.0.0.1");
        for (file, pem) in [("ca", authority.pem()), ("cert", cert), ("key", key)] {
            fs::write(authority.dir.path().join(file), pem).expect("write a PEM file");
        }
        authority
    }

    /// The CA's own certificate.
    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// A file that holds [`Authority::pem`].
    pub fn file(&self) -> PathBuf {
        self.dir.path().join("ca")
    }

    /// A new certificate for `name` and its key, both as PEM.
    pub fn issue(&self, name: &str) -> (String, String) {
        let key = KeyPair::generate().expect("generate a key");
        let params = CertificateParams::new([name.to_owned()]).expect("a valid name");
        let cert = params.signed_by(&key, &self.issuer).expect("sign");
        (cert.pem(), key.serialize_pem())
    }

    /// The configuration that makes a server or a sentinel speak TLS on `port`.
    pub fn config(&self, port: u16) -> String {
        let dir = self.dir.path().display();
        format!(
            "tls-port {port}\ntls-auth-clients no\ntls-ca-cert-file \"{dir}/ca\"\n\
             tls-cert-file \"{dir}/cert\"\ntls-key-file \"{dir}/key\"\n"
        )
    }
}

/// One server with a TLS port for clients, and its plain port for looking at it.
pub struct Tls {
    /// The server; its own `url` and `connection` are plain.
    pub server: Server,
    /// The CA behind the server's certificate, and the one it trusts for clients.
    pub authority: Authority,
    port: Port,
}

impl Tls {
    /// Starts a server that asks for no client certificate.
    pub fn start() -> Tls {
        Tls::start_with(&[])
    }

    /// Starts a server with further arguments, such as `["--tls-auth-clients", "yes"]`.
    pub fn start_with(args: &[&str]) -> Tls {
        let (authority, port) = (Authority::generate(), Port::claim());
        let server = Server::start_configured(args, |_| authority.config(port.number()));
        Tls { server, authority, port }
    }

    /// The TLS port.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The `rediss://` URL.
    pub fn url(&self) -> String {
        format!("rediss://127.0.0.1:{}", self.port())
    }

    /// A builder that trusts the CA.
    pub fn builder(&self) -> LockClientBuilder {
        LockClient::builder(self.url()).tls_ca(self.authority.pem())
    }
}
