//! TLS, on rustls.

use std::sync::Arc;
use std::{fmt, io};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::socket::{Socket, Stream};
use crate::base::error::Error;

/// Certificates and keys, in PEM.
#[derive(Clone, Default)]
pub(crate) struct TlsSettings {
    pub ca: Option<Vec<u8>>,
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl TlsSettings {
    pub fn config(&self) -> Result<Arc<ClientConfig>, Error> {
        // Naming the provider keeps rustls from panicking in a program that enables two.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but is the lighter build"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| unusable("TLS", error))?
            .with_root_certificates(self.roots()?);
        let Some((chain, key)) = &self.identity else {
            return Ok(Arc::new(builder.with_no_client_auth()));
        };
        // The parser's own error may quote the key.
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| unusable("tls_identity", "it holds no PEM private key"))?;
        let config = builder.with_client_auth_cert(certificates("tls_identity", chain)?, key);
        Ok(Arc::new(config.map_err(|error| unusable("tls_identity", error))?))
    }

    fn roots(&self) -> Result<RootCertStore, Error> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca {
            Some(pem) => certificates("tls_ca", pem)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err(unusable("TLS", "there is no valid root certificate: see tls_ca"));
        }
        Ok(roots)
    }
}

fn certificates(setting: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let found = parsed.ok().filter(|chain| !chain.is_empty());
    found.ok_or_else(|| unusable(setting, "it must be the text of PEM certificates"))
}

fn unusable(setting: &str, cause: impl fmt::Display) -> Error {
    Error::config(format!("{setting} is not usable: {cause}"))
}

impl fmt::Debug for TlsSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsSettings").finish_non_exhaustive()
    }
}

pub(super) fn handshake(
    config: &Arc<ClientConfig>,
    host: &str,
    mut socket: Socket,
) -> io::Result<Box<dyn Stream>> {
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let mut session = ClientConnection::new(config.clone(), name).map_err(io::Error::other)?;
    while session.is_handshaking() {
        session.complete_io(&mut socket)?;
    }
    Ok(Box::new(StreamOwned::new(session, socket)))
}

impl Stream for StreamOwned<ClientConnection, Socket> {
    fn socket(&mut self) -> &mut Socket {
        &mut self.sock
    }
}
