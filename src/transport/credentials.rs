//! User names and passwords, kept out of every message.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::{fmt, io};

/// A password, with or without an ACL user. `Debug` shows neither.
#[derive(Clone)]
pub struct Credentials {
    pub(super) user: Option<String>,
    pub(super) password: String,
}

impl Credentials {
    /// An ACL user and its password.
    pub fn new(user: impl Into<String>, password: impl Into<String>) -> Self {
        let (user, password) = (Some(user.into()), password.into());
        Self { user, password }
    }

    /// The password of the default user, as set by `requirepass`.
    pub fn password(password: impl Into<String>) -> Self {
        let (user, password) = (None, password.into());
        Self { user, password }
    }

    pub(super) fn from_parts(user: Option<&str>, password: Option<&str>) -> Option<Self> {
        match user {
            Some(user) => Some(Self::new(user, password.unwrap_or_default())),
            None => password.map(Self::password),
        }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

type Supplier =
    dyn Fn() -> Result<Credentials, Box<dyn std::error::Error + Send + Sync>> + Send + Sync;

/// Supplies the credentials for each new connection.
#[derive(Clone)]
pub(crate) struct Login(pub Arc<Supplier>);

impl Login {
    pub(super) fn credentials(&self) -> io::Result<Credentials> {
        catch_unwind(AssertUnwindSafe(|| self.0()))
            .unwrap_or_else(|_| Err("it panicked".into()))
            .map_err(|error| io::Error::other(format!("the credentials callback failed: {error}")))
    }
}

impl From<Credentials> for Login {
    fn from(credentials: Credentials) -> Self {
        Self(Arc::new(move || Ok(credentials.clone())))
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").finish_non_exhaustive()
    }
}
