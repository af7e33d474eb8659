//! `cmset ui`: serves the dashboard until it is stopped.

use std::net::Ipv4Addr;

use anyhow::Context;
use kube::Api;
use kube::api::ListParams;
use serde_json::json;
use tokio::net::TcpListener;

use super::cluster::{Cluster, block_on};
use super::flags::{ClusterArgs, set_name};
use super::terminal;
use crate::api::ConfigMapSet;
use crate::k8s::has_code;
use crate::ui;

#[derive(clap::Args)]
#[command(mut_arg("namespace", |arg| arg.help("List only this namespace's sets [default: all that you may list]")))]
pub struct Args {
    /// Print the address of this set's page, instead of the list's
    #[arg(value_parser = set_name)]
    set: Option<String>,
    /// The port on 127.0.0.1; 0 takes a free one
    #[arg(long, default_value_t = 8377)]
    port: u16,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    block_on(async {
        let cluster = args.cluster.connect().await?;
        let namespace = args.scope(&cluster).await?;
        let mut page = String::new();
        if let Some(set) = &args.set {
            cluster.set(set).get().await?;
            page = format!("#/{}/{set}", cluster.namespace);
        }
        let port = args.port;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
        let url = format!("http://{}/{page}", listener.local_addr()?);
        terminal::print(&match args.cluster.flags.wants_json() {
            true => json!({"url": url}).to_string() + "\n",
            false => format!("The dashboard is at {url}\nCtrl-C stops it.\n"),
        })?;

        let context = args.cluster.context.as_ref().map(|context| format!("{context} · ")).unwrap_or_default();
        let shown = ui::Cluster {
            client: cluster.client.clone(),
            name: context + cluster.server.trim_end_matches('/'),
            namespace,
            flags: args.cluster_flags(),
            explain: Box::new(move |error| format!("{:#}", cluster.explain(error))),
        };
        Ok(ui::serve(listener, shown).await?)
    })
}

impl Args {
    /// The one namespace to list, if the user named it or may not list them all.
    async fn scope(&self, cluster: &Cluster) -> anyhow::Result<Option<String>> {
        let (client, one) = (&cluster.client, ListParams::default().limit(1));
        if self.cluster.flags.namespace.is_none() {
            let everywhere = async {
                match Api::<ConfigMapSet>::all(client.clone()).list_metadata(&one).await {
                    Err(error) if has_code(&error, 403) => Ok(false),
                    outcome => outcome.map(|_| true),
                }
            };
            if cluster.call(everywhere).await? {
                return Ok(None);
            }
        }
        let namespace = &cluster.namespace;
        let listed = cluster.call(cluster.api::<ConfigMapSet>().list_metadata(&one)).await;
        listed.with_context(|| format!("cannot list the sets of namespace {namespace} (-n chooses another)"))?;
        Ok(Some(namespace.clone()))
    }

    /// The flags without which a command that is copied from the page would go to another cluster.
    fn cluster_flags(&self) -> Vec<String> {
        let context = self.cluster.context.iter().flat_map(|context| ["--context".into(), context.clone()]);
        context.chain(self.cluster.flags.kubeconfig_words()).collect()
    }
}
