//! The faults themselves, for single tests and for the random run.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use super::workload::Workload;
use crate::support::node::{Process, Signal};
use crate::support::*;

/// Ends a Lease's holder with no chance to hand over, and waits until a new process holds it.
fn kill_holder(replica: &Pod, lease: &str) {
    let identity = || api::objects(controller::NAMESPACE, "Lease").get(lease)["spec"]["holderIdentity"].clone();
    let before = identity();
    Process::of(replica, "controller").signal(Signal::KILL);
    eventually_eq(&format!("that another process holds {lease}"), true, || identity() != before);
}

pub fn kill_owner(namespace: &str) {
    kill_holder(&controller::owner(namespace), &format!("cmset-namespace-{namespace}"));
}

pub fn kill_leader() {
    kill_holder(&controller::leader(), "cmset");
}

/// Waits until the namespace's Lease names another pod than this.
pub fn successor_of(replica: &Pod, namespace: &str) -> String {
    eventually("another replica to own the namespace", || {
        controller::owner_name(namespace).and_then(|pod| if pod == replica.name() { Err(pod) } else { Ok(pod) })
    })
}

/// A replica that is stopped until this is dropped.
pub struct Frozen(Process);

impl Frozen {
    pub fn start(replica: &Pod) -> Self {
        let process = Process::of(replica, "controller");
        process.signal(Signal::STOP);
        Self(process)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        if self.0.is_alive() {
            self.0.signal(Signal::CONT);
        }
    }
}

/// A replica that reaches pods and git but not the API server, until this is dropped.
pub struct Partition {
    /// A process in the network namespace that has the rule.
    process: String,
    rule: String,
}

impl Partition {
    /// Its packets vanish on the way.
    pub fn silent(replica: &Pod) -> Self {
        let rule = format!("INPUT --source {} --protocol tcp --dport 6443 --jump DROP", replica.ip());
        Self::start(std::process::id().to_string(), rule)
    }

    /// Its connections are reset.
    pub fn resetting(replica: &Pod) -> Self {
        let rule = "OUTPUT --protocol tcp --dport 443 --jump REJECT --reject-with tcp-reset";
        Self::start(Process::of(replica, "controller").0.as_raw_pid().to_string(), rule.into())
    }

    fn start(process: String, rule: String) -> Self {
        let partition = Self { process, rule };
        partition.iptables("--insert").unwrap();
        partition
    }

    fn iptables(&self, action: &str) -> Result<String, String> {
        let iptables = ["--net", "--target", &self.process, "iptables", "--wait", action];
        Command::new("nsenter").args(iptables).args(self.rule.split(' ')).attempt()
    }
}

impl Drop for Partition {
    fn drop(&mut self) {
        let _ = self.iptables("--delete");
    }
}

pub fn api_outage(seconds: u32) {
    Command::new(project_file("tests/scripts/cluster")).args(["api-outage", &seconds.to_string()]).succeed();
}

/// Kills a container, and waits until the kubelet has started it again.
pub fn kill_container(workload: &Workload, pod: &Pod, container: &str) {
    workload.excuse(pod);
    Process::of(pod, container).signal(Signal::KILL);
    eventually(&format!("{container} to run again"), || {
        let now = Pod(workload.tenant.objects("Pod").get(&pod.name()));
        let is_back =
            now.restarts(container) > pod.restarts(container) && now.container_status(container)["ready"] == true;
        if is_back { Ok(()) } else { Err(now) }
    });
}

pub fn damage_checkpoint(workload: &Workload, pod: &Pod) {
    node::stop_reloader_and_damage_checkpoint(pod, "web");
    kill_container(workload, pod, RELOADER);
}

/// Drops every packet of a pod's current stream, both ways, until this is dropped. New connections get through.
pub struct BlackHole {
    reloader: Process,
    address: String,
    port: u16,
}

impl BlackHole {
    pub fn start(pod: &Pod) -> Self {
        let reloader = Process::of(pod, RELOADER);
        let port = eventually("the pod's stream", || reloader.port_connected_to(9444).ok_or("none"));
        let hole = Self { reloader, address: pod.ip(), port };
        hole.rules("--insert").unwrap();
        hole
    }

    pub fn wait_for_reconnection(&self) {
        eventually_eq("that the pod has a new stream", true, || {
            self.reloader.port_connected_to(9444).is_some_and(|port| port != self.port)
        });
    }

    fn rules(&self, action: &str) -> Result<(), String> {
        for (address, port) in [("--source", "--sport"), ("--destination", "--dport")] {
            let rule = [address, &self.address, "--protocol", "tcp", port, &self.port.to_string(), "--jump", "DROP"];
            Command::new("iptables").args(["--wait", "--table", "mangle", action, "FORWARD"]).args(rule).attempt()?;
        }
        Ok(())
    }
}

impl Drop for BlackHole {
    fn drop(&mut self) {
        let _ = self.rules("--delete");
    }
}

/// A pod's volume that takes no more bytes until this is dropped.
pub struct FullVolume(PathBuf);

impl FullVolume {
    pub fn start(volume: PathBuf) -> Self {
        node::resize(&volume, "1m");
        let mut filler = std::fs::File::create(volume.join("filler")).unwrap();
        assert_eq!(filler.write_all(&vec![1; 2 << 20]).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
        Self(volume)
    }
}

impl Drop for FullVolume {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.0.join("filler"));
    }
}

/// The ConfigMap that holds a small revision.
pub fn content_of(tenant: &Tenant, revision: &str) -> Result<Value, String> {
    let name = text(&tenant.objects("ConfigRevision").try_get(revision)?["spec"]["configMaps"][0]);
    tenant.objects("ConfigMap").try_get(&name)
}
