//! One tenant's broken repository, object or reloader does not affect another.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use sha2::{Digest, Sha256};

use super::workload::Workload;
use crate::support::objects::{LIVE, object, set, template};
use crate::support::*;

/// Pushes still arrive promptly, pods are still admitted, and no replica has crashed.
fn assert_unaffected(workload: &Workload, controller_restarts: u64) {
    let admissions = workload.tenant.start_admissions("web");
    for _ in 0..3 {
        let word = random_word();
        workload.push(&word);
        let pushed = Instant::now();
        workload.tenant.serves("web", LIVE, &[(&word, 1)]);
        assert!(pushed.elapsed() < Duration::from_secs(8), "a push took {:?}", pushed.elapsed());
    }
    admissions.successes("pod creations");
    assert_eq!(controller::restarts(), controller_restarts);
}

#[test]
#[ignore = "needs a cluster"]
fn hanging_and_huge_repositories_and_an_unreadable_set_affect_no_other() {
    let tenant = Tenant::alone();
    let workload = Workload::rereading(&tenant, 1);
    let (noisy, controller_restarts) = (tenant.neighbour(), controller::restarts());
    let follow = |name: &str, url: &str| {
        noisy.apply(object("ConfigRepository", name, json!({"spec": {"url": url, "timeout": "10m"}})));
        noisy.apply(set(name, json!({"source": {"git": {"repository": name}}})));
    };

    // The kernel accepts the connections, and nothing ever answers.
    let silent = TcpListener::bind((NODE_IP, 0)).unwrap();
    for number in 0..20 {
        follow(&format!("hangs-{number}"), &format!("git://{}/config.git", silent.local_addr().unwrap()));
    }
    noisy.repo.push("huge/zeros", vec![0; 200 << 20]);
    follow("huge", &noisy.repo.url());
    noisy.apply(set("unreadable", json!({})));
    noisy.source_fails("unreadable", "RepositoryNotFound");
    let nonsense = json!({"status": {"targetRevision": "not a revision's name"}}).to_string();
    noisy.kubectl(&["patch", "cms/unreadable", "--subresource=status", "--type=merge", "--patch", &nonsense]).succeed();

    assert_unaffected(&workload, controller_restarts);
    noisy.source_fails("huge", "TooLarge");

    // A replica that starts now meets them all in its first list.
    api::objects(controller::NAMESPACE, "Pod").delete(&controller::owner(&noisy.namespace).name());
    controller::leader();
    assert_unaffected(&workload, controller::restarts());
    workload.finish();
}

/// A stream that speaks the reloader's protocol, but none of its manners.
struct Rogue(StreamOwned<ClientConnection, TcpStream>);

impl Rogue {
    fn connect(tenant: &Tenant, pod: &str) -> Self {
        tenant.apply(object("Pod", pod, template("web", json!({"nodeSelector": {"no": "where"}}))));
        let ca = text(&tenant.objects("ConfigMap").get("cmset-trust")["data"]["ca.crt"]);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca.as_bytes()).flatten());
        #[expect(deprecated, reason = "cmset is built with ring alone")]
        let provider = rustls::crypto::ring::default_provider().into();
        let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let config = Arc::new(config.with_root_certificates(roots).with_no_client_auth());
        let tls = ClientConnection::new(config, "cmset.cmset-system.svc".try_into().unwrap()).unwrap();
        let socket = TcpStream::connect((controller::owner(&tenant.namespace).ip(), 9444)).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        socket.set_write_timeout(Some(Duration::from_secs(30))).unwrap();

        let mut rogue = Self(StreamOwned::new(tls, socket));
        let token = tenant.token("cmset.dev", Some(pod));
        rogue.send(&json!({"type": "hello", "version": 1, "token": token, "sets": {"web": {}}})).unwrap();
        while !rogue.receive().contains(r#""assign""#) {}
        rogue
    }

    fn send(&mut self, message: &Value) -> io::Result<()> {
        let body = format!("\0{message}");
        self.0.write_all(&[&(body.len() as u32).to_be_bytes(), body.as_bytes()].concat())
    }

    fn receive(&mut self) -> String {
        let mut length = [0; 4];
        self.0.read_exact(&mut length).unwrap();
        let mut body = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut body).unwrap();
        String::from_utf8_lossy(&body).into_owned()
    }
}

#[test]
#[ignore = "needs a cluster"]
fn reloader_that_floods_or_never_reads_affects_no_other() {
    let tenant = Tenant::alone();
    let workload = Workload::rereading(&tenant, 1);
    let (noisy, controller_restarts) = (tenant.neighbour(), controller::restarts());
    let large = "x".repeat(1 << 20);
    let commit = noisy.repo.greet(&large);
    noisy.apply_repository(json!({}));
    noisy.apply_set(set("web", json!({})));

    let mut deaf = Rogue::connect(&noisy, "deaf");
    let part = json!({"files": {"hashes": [hex::encode(Sha256::digest(&large))], "offset": 0}});
    let request = json!({"revision": noisy.target("web", &commit), "decrypted": false, "part": part});
    let fetch = |id: u32| json!({"type": "fetch", "id": id, "request": request});
    deaf.send(&fetch(0)).unwrap();
    while !deaf.receive().ends_with("xxxx") {}
    // Far more than the sockets' buffers hold.
    (1..60).for_each(|id| deaf.send(&fetch(id)).unwrap());

    let mut loud = Rogue::connect(&noisy, "loud");
    let flood = Repeater::start(0, move || {
        let report = json!({"type": "report", "set": "web", "account": {"report": {"error": random_word()}}});
        loud.send(&report).is_ok()
    });
    eventually_eq("that the flood is heard", false, || {
        Pod(noisy.objects("Pod").get("loud")).reported("web", "error").is_empty()
    });

    assert_unaffected(&workload, controller_restarts);
    assert!(flood.finish().into_iter().filter(|sent| *sent).count() > 1000, "that was no flood");
    workload.finish();
}
