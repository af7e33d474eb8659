//! The controller on a cluster with no node: processes with the chart's RBAC, each in a network namespace of its
//! own, behind the rules that kube-proxy would write.

use std::process::Command;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rustix::process::{Pid, Signal, kill_process};

use crate::measure::{Running, metric, millis, until};
use crate::support::installation::helm;
use crate::support::objects::object;
use crate::support::*;

/// Each Service's name, its port, and the replicas' port.
const ROUTES: [(&str, u16, u16); 3] = [("cmset", 443, 9443), ("cmset", 9444, 9444), ("cmset-hooks", 80, 8080)];
/// A new replica is given namespaces after 15 s.
const SETTLING: Duration = Duration::from_secs(18);
const JOIN_THE_BRIDGE: &str = r#"
    ip link add eth0 type veth peer name "$CMSET_POD_NAME" netns $PPID
    nsenter --target $PPID --net ip link set "$CMSET_POD_NAME" master cni0 up
    ip address add "$CMSET_POD_IP/22" dev eth0
    ip link set eth0 up
    exec "$@"
"#;

pub struct Replica {
    process: Running,
    name: String,
    ip: String,
    started: Timestamp,
}

pub struct Replicas {
    running: Vec<Replica>,
    started: usize,
}

pub fn service_ip(name: &str) -> String {
    text(&api::objects(controller::NAMESPACE, "Service").get(name)["spec"]["clusterIP"])
}

impl Replica {
    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    fn scrape(&self) -> String {
        eventually("a scrape", || http::get(&format!("http://{}:8081/metrics", self.ip)))
    }

    pub fn metric(&self, name: &str) -> f64 {
        metric(&self.scrape(), name, |_| true)
    }
}

impl Replicas {
    pub fn install(count: usize) -> Self {
        helm(&["install", "cmset", "--create-namespace"]).arg(project_file("deploy/helm/cmset")).succeed();
        let token = controller::kubectl(&["create", "token", "cmset", "--duration=4h"]).succeed();
        let server =
            json!({"server": format!("https://{NODE_IP}:6443"), "certificate-authority": cluster_dir().join("ca.crt")});
        let kubeconfig = json!({
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": server}],
            "users": [{"name": "it", "user": {"token": token}}],
        });
        std::fs::write(cluster_dir().join("controller-kubeconfig"), kubeconfig.to_string()).unwrap();
        // Thousands of reloaders connect from one address, as no pods would.
        std::fs::write("/proc/sys/net/ipv4/ip_local_port_range", "21000 65000").unwrap();
        std::fs::write("/proc/sys/net/ipv4/tcp_tw_reuse", "1").unwrap();

        let mut replicas = Self { running: Vec::new(), started: 0 };
        (0..count).for_each(|_| replicas.start_one());
        if count > 1 {
            std::thread::sleep(SETTLING);
        }
        replicas
    }

    fn start_one(&mut self) {
        self.started += 1;
        let (name, ip) = (format!("replica-{}", self.started), format!("10.200.1.{}", self.started));
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-ec", JOIN_THE_BRIDGE, "sh", env!("CARGO_BIN_EXE_cmset"), "controller"]);
        command.args(["--namespace", controller::NAMESPACE, "--reloader-image=cmset", "--cache-dir"]);
        command.arg(cluster_dir().join(&name)).envs([("CMSET_POD_NAME", &name), ("CMSET_POD_IP", &ip)]);
        command.env("KUBECONFIG", cluster_dir().join("controller-kubeconfig"));
        command.stderr(std::fs::File::create(cluster_dir().join(format!("log/{name}.log"))).unwrap());
        let spec = json!({"containers": [{"name": "controller", "image": "cmset"}], "nodeName": "none", "serviceAccountName": "cmset"});
        let pod = json!({"metadata": {"labels": {"app.kubernetes.io/name": "cmset"}}, "spec": spec});
        api::objects(controller::NAMESPACE, "Pod").try_apply(object("Pod", &name, pod)).unwrap();
        let started = Timestamp::now();
        let process = Running(command.spawn().unwrap());
        eventually("a replica to be ready", || http::get(&format!("http://{ip}:8081/readyz")));
        self.running.push(Replica { process, name, ip, started });
        self.route();
    }

    fn route(&self) {
        let mut rules = String::from("*nat\n");
        for (service, port, target) in ROUTES {
            let service = service_ip(service);
            for (index, replica) in self.running.iter().enumerate() {
                let chance = 1.0 / (self.running.len() - index) as f64;
                rules += &format!("-A OUTPUT -d {service} -p tcp --dport {port} -m statistic --mode random ");
                rules += &format!("--probability {chance} -j DNAT --to-destination {}:{target}\n", replica.ip);
            }
        }
        Command::new("iptables-restore").input(&(rules + "COMMIT\n")).succeed();
    }

    /// The namespace must have a repository or a set.
    pub fn owner(&self, tenant: &Tenant) -> &Replica {
        let series = format!("cmset_namespace_owner{{object_namespace=\"{}\"}} 1", tenant.namespace);
        let owns = |replica: &&Replica| replica.scrape().contains(&series);
        eventually("an owner", || self.running.iter().find(owns).ok_or("none"))
    }

    pub fn all(&self) -> impl Iterator<Item = &Replica> {
        self.running.iter()
    }

    /// A new namespace that another replica owns than the tenant's.
    pub fn namespace_of_another(&self, tenant: &Tenant) -> Tenant {
        let is_anothers = |other: &Tenant| {
            other.apply_repository(json!({"suspend": true}));
            self.owner(other).pid() != self.owner(tenant).pid()
        };
        std::iter::repeat_with(|| tenant.neighbour()).take(32).find(is_anothers).unwrap()
    }

    /// Kills the namespace's owner, and says so at once as its kubelet and kube-proxy would. Gives the time until the
    /// other replica has so many streams.
    pub fn fail_over(&mut self, tenant: &Tenant, streams: usize) -> f64 {
        let Replica { name, started, .. } = self.owner(tenant);
        let (name, ends) = (name.clone(), [*started, Timestamp::now() + SignedDuration::from_secs(1)]);
        let [started, finished] = ends.map(|time| format!("{time:.0}"));
        let state = json!({"terminated": {"exitCode": 137, "startedAt": started, "finishedAt": finished}});
        let status = json!({"name": "controller", "image": "cmset", "imageID": "", "ready": false, "restartCount": 0, "state": state});
        millis(|| {
            self.running.retain(|replica| replica.name != name);
            self.route();
            let report = json!({"status": {"containerStatuses": [status]}});
            api::objects(controller::NAMESPACE, "Pod").patch(&format!("{name}/status"), report);
            // The reloaders share one address, so one would be handed another's port, and its route to a dead replica.
            node::forget_unanswered_connections(&[]);
            // A scrape looks at every pod and set, so more of them would slow what they measure.
            until(Duration::from_millis(200), || self.running[0].metric("cmset_streams") >= streams as f64);
        })
    }

    /// Starts a replica, and waits until it has had time to get its share, and the `pods` are attached again.
    pub fn add_one(&mut self, tenant: &Tenant, pods: usize) {
        self.start_one();
        std::thread::sleep(SETTLING);
        until(Duration::from_secs(1), || self.owner(tenant).metric("cmset_streams") >= pods as f64);
    }

    /// Freezes every replica for the length of `work`.
    pub fn paused<T>(&self, work: impl FnOnce() -> T) -> T {
        let send = |signal| self.all().for_each(|it| kill_process(Pid::from_child(&it.process.0), signal).unwrap());
        send(Signal::STOP);
        let outcome = work();
        send(Signal::CONT);
        outcome
    }
}
