//! Who is trusted over TLS, in each topology.

use super::*;
use crate::support::child::{self, Child};
use crate::support::cluster::own_every_slot;
use crate::support::proxy::Proxy;
use crate::support::tls::{Authority, Tls};

#[track_caller]
fn assert_distrusted(builder: LockClientBuilder) {
    let error = builder.build().unwrap_err();
    assert_matches!(error, Error::Unreachable { .. });
    let text = full_text(&error).to_lowercase();
    assert!(text.contains("certificate"), "{text}");
}

#[test]
fn a_private_ca_is_trusted_when_given() {
    let tls = Tls::start();
    let guard = tls.builder().build().unwrap().lock(NAME).unwrap();
    let plain = LockClient::connect(tls.server.url()).unwrap();
    busy(plain.try_lock(NAME));
    guard.unlock().unwrap();
    cycle(&plain);
}

#[test]
fn tls_1_2_is_enough() {
    let tls = Tls::start_with(&["--tls-protocols", "TLSv1.2"]);
    cycle(&tls.builder().build().unwrap());
}

#[test]
fn an_untrusted_server_is_refused() {
    let tls = Tls::start();
    assert_distrusted(LockClient::builder(tls.url()));
    assert_distrusted(LockClient::builder(tls.url()).tls_ca(Authority::generate().pem()));
}

#[test]
fn a_certificate_for_another_name_is_refused() {
    let tls = Tls::start();
    let url = format!("rediss://localhost:{}", tls.port());
    assert_distrusted(LockClient::builder(url).tls_ca(tls.authority.pem()));
}

#[test]
fn a_client_certificate_is_presented() {
    let tls = Tls::start_with(&["--tls-auth-clients", "yes"]);
    let certified_by = |authority: &Authority| {
        let (cert, key) = authority.issue("app");
        tls.builder().tls_identity(cert, key)
    };
    cycle(&certified_by(&tls.authority).build().unwrap());
    for builder in [tls.builder(), certified_by(&Authority::generate())] {
        assert_matches!(builder.build(), Err(Error::Unreachable { .. }));
    }
}

#[test]
fn bad_pem_is_a_configuration_error_and_keys_stay_secret() {
    let tls = Tls::start();
    let (cert, key) = tls.authority.issue("app");
    rejected(tls.builder().tls_ca("not PEM").build_lazy());
    rejected(tls.builder().tls_identity(&*cert, "not PEM").build_lazy());
    rejected(tls.builder().tls_identity("not PEM", &*key).build_lazy());

    let shown = format!("{:?}", tls.builder().tls_identity(cert, &*key));
    let secret = key.lines().nth(2).unwrap();
    let as_numbers = format!("{:?}", secret.as_bytes());
    assert!(!shown.contains(secret) && !shown.contains(as_numbers.trim_matches(['[', ']'])));
}

#[test]
fn system_roots_are_used_without_a_ca() {
    if let Some(url) = child::role() {
        return child::answer(cycle(&LockClient::connect(url).unwrap()));
    }
    let tls = Tls::start();
    let child = Child::spawn_with(
        system_roots_are_used_without_a_ca,
        &tls.url(),
        &[("SSL_CERT_FILE", tls.authority.file().to_str().unwrap())],
    );
    assert!(child.receive().parse::<i64>().unwrap() > 0);
}

#[test]
fn a_handshake_that_stalls_ends_in_time() {
    let tls = Tls::start();
    let faults: [fn(&Proxy); 2] = [Proxy::swallow, |proxy| proxy.drip(ms(50))];
    for fault in faults {
        let proxy = Proxy::to(tls.port());
        fault(&proxy);
        let builder = LockClient::builder(format!("rediss://127.0.0.1:{}", proxy.port()));
        let builder = builder.tls_ca(tls.authority.pem()).io_timeout(ms(300));
        let built = within(ms(300), || builder.build());
        assert_matches!(built, Err(Error::Unreachable { .. }));
    }
}

#[test]
fn sentinel_works_over_tls() {
    let tls = Tls::start();
    let sentinel = Server::start_configured(&["--sentinel"], |port| {
        let (certificates, primary) = (tls.authority.config(port), tls.port());
        format!(
            "port 0\n{certificates}tls-replication yes\n\
             sentinel monitor {SERVICE} 127.0.0.1 {primary} 1"
        )
    });
    let url = format!("rediss+sentinel://127.0.0.1:{}/{SERVICE}", sentinel.port());
    assert_locks_on(&tls, &url);
}

#[test]
fn cluster_works_over_tls() {
    // A node that has met no other does not know its own address.
    let args = "--cluster-enabled yes --tls-cluster yes --cluster-announce-ip 127.0.0.1";
    let tls = Tls::start_with(&args.split(' ').collect::<Vec<_>>());
    own_every_slot(&tls.server);
    assert_locks_on(&tls, &format!("rediss+cluster://127.0.0.1:{}", tls.port()));
}

#[track_caller]
fn assert_locks_on(tls: &Tls, url: &str) {
    assert_distrusted(LockClient::builder(url));
    let builder = LockClient::builder(url).tls_ca(tls.authority.pem());
    let guard = builder.build().unwrap().lock(NAME).unwrap();
    assert!(has_key(&tls.server, KEY));
    guard.unlock().unwrap();
}
