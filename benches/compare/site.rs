//! The servers that a scenario runs against.

use std::time::Duration;

use crate::common::endpoint::Endpoint;
use crate::support::deployment::{Deployment, ask, info, tell};
use crate::support::proxy::Proxy;

#[derive(Clone, Copy)]
pub enum Place {
    Near,
    /// Behind a proxy that adds 2 ms to each round trip.
    Far,
    #[cfg(feature = "tls")]
    Tls,
    Cluster,
}

pub struct Site {
    pub endpoint: Endpoint,
    _proxy: Option<Proxy>,
    deployment: Deployment,
}

impl Site {
    pub fn start(place: Place) -> Self {
        let deployment = match place {
            Place::Near | Place::Far => Deployment::single(),
            #[cfg(feature = "tls")]
            Place::Tls => Deployment::tls(),
            Place::Cluster => Deployment::cluster(),
        };
        let mut endpoint = Endpoint::plain(deployment.url());
        #[cfg(feature = "tls")]
        if let Deployment::Tls(tls) = &deployment {
            endpoint.ca = Some(tls.authority.pem());
        }
        let proxy = matches!(place, Place::Far).then(|| {
            let proxy = Proxy::to(deployment.primaries()[0].port());
            proxy.delay(Duration::from_millis(2));
            endpoint.url = proxy.url();
            proxy
        });
        Self { endpoint, _proxy: proxy, deployment }
    }

    /// Removes what the last run left behind.
    pub fn flush(&self) {
        for server in self.deployment.primaries() {
            tell(server, "FLUSHALL SYNC");
        }
    }

    /// Seconds of user and system time, over all primaries.
    pub fn cpu_used(&self) -> f64 {
        let used = |server| {
            let cpu: redis::InfoDict = ask(server, "INFO cpu");
            ["used_cpu_sys", "used_cpu_user"].map(|field| cpu.get::<f64>(field).expect(field))
        };
        self.deployment.primaries().into_iter().flat_map(used).sum()
    }

    pub fn version(&self) -> String {
        info(self.deployment.primaries()[0], "redis_version")
    }
}
