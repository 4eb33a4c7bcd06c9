//! A client's settings.

use std::sync::Arc;
use std::time::Duration;

use crate::base::error::Error;
use crate::base::limits::{MAX_POOL_SIZE, MAX_PREFIX_BYTES, SPANS, check_length, check_span};
use crate::base::stats::Counters;
use crate::base::terms::{Mode, Terms};
use crate::client::LockClient;
use crate::engine::{Engine, Timing};
use crate::protocol::Protocol;
use crate::transport::{Credentials, Dialer, Location, Login, Policy, Target, Topology, Transport};

/// Builds a [`LockClient`]. Settings are checked by [`build`](Self::build).
///
/// ```no_run
/// use std::time::Duration;
///
/// let client = redlatch::LockClient::builder("redis://127.0.0.1")
///     .lease(Duration::from_secs(10))
///     .key_prefix("billing:lock:")
///     .build()?;
/// # Ok::<(), redlatch::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct LockClientBuilder {
    target: Target,
    terms: Terms,
    timing: Timing,
    policy: Policy,
    key_prefix: String,
    recover_stale_keys: bool,
    login: Option<Login>,
    sentinel_credentials: Option<Credentials>,
    #[cfg(feature = "tls")]
    tls: crate::transport::TlsSettings,
}

impl LockClientBuilder {
    pub(crate) fn new(target: Target) -> Self {
        Self {
            target,
            terms: Terms {
                mode: Mode::Exclusive,
                lease: Duration::from_secs(5),
                auto_renew: true,
                max_hold: Duration::MAX,
                label: String::new(),
                remember: None,
            },
            timing: Timing {
                wait_timeout: Duration::from_secs(10),
                retry_interval: Duration::from_millis(20),
                io_timeout: Duration::from_secs(1),
                turn: Duration::from_millis(5),
            },
            policy: Policy { pool_size: 8, min_replicas: 0, allow_eviction: false },
            key_prefix: "lock:".to_owned(),
            recover_stale_keys: false,
            login: None,
            sentinel_credentials: None,
            #[cfg(feature = "tls")]
            tls: Default::default(),
        }
    }

    /// How long a lock outlives a holder that dies. Live holders renew it. From 10 ms to 365
    /// days; 5 s by default.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.terms.lease = lease;
        self
    }

    /// The default for [`LockRequest::max_hold`](crate::LockRequest::max_hold). None by default.
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        self.terms.max_hold = max_hold;
        self
    }

    /// How long `lock` waits. `Duration::MAX` waits for ever; 10 s by default.
    pub fn wait_timeout(mut self, wait: Duration) -> Self {
        self.timing.wait_timeout = wait;
        self
    }

    /// The longest sleep of the next in line. At least 1 ms; 20 ms by default. It is capped at
    /// 100 ms, since retries keep a waiter's place.
    pub fn retry_interval(mut self, interval: Duration) -> Self {
        self.timing.retry_interval = interval;
        self
    }

    /// How long a call may take beyond its wait. Half of it is kept for a retry, so allow well
    /// over two round trips. At least 1 ms; 1 s by default.
    pub fn io_timeout(mut self, timeout: Duration) -> Self {
        self.timing.io_timeout = timeout;
        self
    }

    /// For how long after a grant a lock may pass between this client's threads without going
    /// through Redis. Zero disables passing; 5 ms by default, and never over a tenth of the lease.
    pub fn turn(mut self, turn: Duration) -> Self {
        self.timing.turn = turn;
        self
    }

    /// The most connections that callers use on each primary. Renewal has one more, and so have
    /// wake-up hints. From 1 to 1,024; 8 by default.
    pub fn pool_size(mut self, size: u32) -> Self {
        self.policy.pool_size = size;
        self
    }

    /// A lock's key is this followed by its name. Up to 256 bytes; `lock:` by default.
    pub fn key_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.key_prefix = prefix.into();
        self
    }

    /// Takes over a key that has no expiry and holds a millisecond timestamp older than the
    /// lease, as a `SETNX`-then-`EXPIRE` lock leaves behind when its holder dies in between.
    /// Off by default, because such a key could be someone's data.
    pub fn recover_stale_keys(mut self, recover: bool) -> Self {
        self.recover_stale_keys = recover;
        self
    }

    /// Counts a grant or a renewal only once this many replicas have it. Zero by default.
    pub fn min_replicas(mut self, count: u32) -> Self {
        self.policy.min_replicas = count;
        self
    }

    /// Accepts a server whose `maxmemory-policy` can evict keys, where a full memory can mean two
    /// holders. Off by default.
    pub fn allow_eviction(mut self, allow: bool) -> Self {
        self.policy.allow_eviction = allow;
        self
    }

    /// Logs in with these instead of any in the URL.
    pub fn credentials(mut self, credentials: Credentials) -> Self {
        self.login = Some(credentials.into());
        self
    }

    /// Calls `supply` for each new connection, on a background thread, so that credentials can
    /// rotate. Its error is shown in [`Error::Unreachable`].
    pub fn credentials_from<F>(mut self, supply: F) -> Self
    where
        F: Fn() -> Result<Credentials, Box<dyn std::error::Error + Send + Sync>>,
        F: Send + Sync + 'static,
    {
        self.login = Some(Login(Arc::new(supply)));
        self
    }

    /// Logs in to the sentinels with these instead of any in the URL.
    pub fn sentinel_credentials(mut self, credentials: Credentials) -> Self {
        self.sentinel_credentials = Some(credentials);
        self
    }

    /// Trusts only the certificates in this PEM text, instead of the system's roots.
    #[cfg(feature = "tls")]
    pub fn tls_ca(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.tls.ca = Some(pem.into());
        self
    }

    /// Presents this client certificate chain, with its private key. Both are PEM text.
    #[cfg(feature = "tls")]
    pub fn tls_identity(mut self, chain: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.tls.identity = Some((chain.into(), key.into()));
        self
    }

    /// Checks the settings, connects, and runs [`LockClient::health_check`].
    pub fn build(self) -> Result<LockClient, Error> {
        let client = self.build_lazy()?;
        client.health_check()?;
        Ok(client)
    }

    /// Checks only the settings, for a service that must start while Redis is down.
    pub fn build_lazy(self) -> Result<LockClient, Error> {
        let mut location = self.target.0.clone()?;
        self.check()?;
        let dialer = self.dialer(&location)?;
        match (&mut location.topology, self.sentinel_credentials) {
            (_, None) => {}
            (Topology::Sentinel(sentinels), given) => sentinels.credentials = given,
            _ => {
                return Err(Error::config("sentinel_credentials needs a redis+sentinel:// URL"));
            }
        }
        let protocol = Protocol {
            prefix: self.key_prefix,
            recover_stale_keys: self.recover_stale_keys,
            lease: self.terms.lease,
        };
        let counters = Arc::new(Counters::default());
        let transport = Transport::start(
            location.topology,
            dialer,
            protocol.script(),
            self.policy,
            counters.clone(),
        );
        let engine = Engine::start(self.timing, protocol, transport, counters);
        Ok(LockClient::new(engine, self.terms))
    }

    fn check(&self) -> Result<(), Error> {
        self.terms.check()?;
        check_span("retry_interval", self.timing.retry_interval, SPANS)?;
        check_span("io_timeout", self.timing.io_timeout, SPANS)?;
        check_length("key_prefix", &self.key_prefix, MAX_PREFIX_BYTES)?;
        match self.policy.pool_size {
            1..=MAX_POOL_SIZE => Ok(()),
            size => Err(Error::config(format!(
                "pool_size must be between 1 and {MAX_POOL_SIZE}, not {size}"
            ))),
        }
    }

    fn dialer(&self, location: &Location) -> Result<Dialer, Error> {
        #[cfg(not(feature = "tls"))]
        if location.tls {
            return Err(Error::config("rediss:// needs the `tls` cargo feature of redlatch"));
        }
        #[cfg(feature = "tls")]
        if !location.tls && (self.tls.ca.is_some() || self.tls.identity.is_some()) {
            return Err(Error::config("tls_ca and tls_identity need a rediss:// URL"));
        }
        Ok(Dialer {
            login: self.login.clone().or(location.credentials.clone().map(Login::from)),
            database: location.database,
            io_timeout: self.timing.io_timeout,
            #[cfg(feature = "tls")]
            tls: location.tls.then(|| self.tls.config()).transpose()?,
        })
    }
}
