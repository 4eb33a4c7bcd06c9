//! Starting before Redis does, and on servers that lack commands.

use super::*;

#[test]
fn a_lazy_client_starts_while_redis_is_down() {
    let server = Server::start();
    server.kill();
    let builder = LockClient::builder(server.url()).lease(LONG);
    assert_matches!(builder.clone().build(), Err(Error::Unreachable { .. }));
    let client = builder.build_lazy().unwrap();
    assert_matches!(client.health_check(), Err(Error::Unreachable { .. }));
    assert_matches!(client.try_lock(NAME), Err(Error::Unreachable { .. }));

    // The first server that it sees is no change of server, so there is no pause.
    thread::scope(|scope| {
        scope.spawn(|| cycle(&client));
        server.restart();
    });
    client.health_check().unwrap();
}

#[test]
fn a_lazy_client_meets_the_server_by_itself_and_so_notices_a_restart() {
    let server = Server::start();
    server.kill();
    let builder = patient(LockClient::builder(server.url()));
    let client = builder.build_lazy().unwrap();
    // The outage outlasts its first tries.
    thread::sleep(ms(500));
    server.restart();
    let has_asked = || ask::<String>(&server, "CLIENT LIST").contains("cmd=info");
    within(ms(200), || eventually("it asks who is there", has_asked));
    server.restart();
    assert_matches!(client.try_lock(NAME), Err(Error::Recovering { .. }));
}

#[test]
fn a_lazy_build_checks_settings_in_every_topology() {
    let server = Server::start();
    server.kill();
    let address = format!("127.0.0.1:{}", server.port());
    for url in [
        format!("redis://{address}"),
        format!("redis+sentinel://{address}/{SERVICE}"),
        format!("redis+cluster://{address}"),
    ] {
        rejected(LockClient::builder(&url).pool_size(0).build_lazy());
        let client = LockClient::builder(&url).build_lazy().unwrap();
        let health = within(secs(1), || client.health_check());
        assert_matches!(health, Err(Error::Unreachable { .. }));
    }
    rejected(LockClient::builder(format!("redis+sentinel://{address}")).build_lazy());
    rejected(LockClient::builder("redis+cluster://").build_lazy());
}

#[test]
fn the_health_check_follows_the_server() {
    let server = Server::start();
    let client = LockClient::connect(server.url()).unwrap();
    client.health_check().unwrap();
    server.suspend();
    let health = within(secs(1), || client.health_check());
    assert_matches!(health, Err(Error::Unreachable { .. }));
    server.resume();
    eventually("healthy again", || client.health_check().is_ok());
}

#[test]
fn the_health_check_fails_on_a_demoted_primary() {
    let (rig, successor) = (Rig::new(), Server::start());
    let client = rig.builder().io_timeout(secs(1)).build().unwrap();
    rig.run(&format!("REPLICAOF 127.0.0.1 {}", successor.port()));
    let error = client.health_check().unwrap_err();
    assert_matches!(error, Error::Refused { .. } if full_text(&error).contains("replica"));
}

/// Behind a name that now leads to the new primary, only a new connection can find it.
#[test]
fn the_health_check_leaves_its_socket_to_a_demoted_primary() {
    let (rig, successor) = (Rig::new(), Server::start());
    let client = rig.proxied(|builder| builder);
    rig.run(&format!("REPLICAOF 127.0.0.1 {}", successor.port()));
    let before = rig.info("total_connections_received");
    client.health_check().unwrap_err();
    assert_ne!(rig.info("total_connections_received"), before);
}

#[test]
fn defaults_work_where_commands_are_disabled() {
    let all = "WAIT CONFIG INFO SUBSCRIBE PUBLISH";
    let cases = ["WAIT", "CONFIG", "INFO", "SUBSCRIBE", "PUBLISH", all].map(|case| (case, case));
    side_by_side(&cases, |commands| {
        let disable = |command| format!("rename-command {command} \"\"\n");
        let server = Server::start_configured(&[], |_| commands.split(' ').map(disable).collect());
        let connect = || LockClient::connect(server.url()).unwrap();
        let (client, rival) = (connect(), connect());

        let guard = client.request(NAME).lease(RENEWED).lock().unwrap();
        let waiter = enqueue(&client, 1, rival.request(NAME));
        await_renewal(&guard);
        guard.unlock().unwrap();
        waiter.join().unwrap().unwrap().unlock().unwrap();
        assert!(!has_key(&server, KEY));
    });
}

#[test]
#[cfg(not(feature = "tls"))]
fn a_tls_url_without_the_feature_names_the_feature() {
    let server = Server::start();
    for (scheme, path) in [("", ""), ("+sentinel", "/locks"), ("+cluster", "")] {
        let url = format!("rediss{scheme}://127.0.0.1:{}{path}", server.port());
        let message = rejected(LockClient::builder(url).build_lazy());
        let named = message.contains("tls") && message.contains("feature");
        assert!(named, "{message}");
    }
}
