//! `simmer apply`, `scale`, `delete` and `pools`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::json;
use simmer_client::v1::{Error, Pool, PoolPhase};
use simmer_protocol::encoding::to_json;

use crate::manifests::{self, Manifest};
use crate::{Global, exit, files, output};

#[derive(Debug, clap::Args)]
pub struct Apply {
    /// A YAML or JSON file of PodPools; - is standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
}

#[derive(Debug, clap::Args)]
pub struct Scale {
    pool: String,
    size: u32,
}

#[derive(Debug, clap::Args)]
pub struct Delete {
    #[arg(required = true)]
    pools: Vec<String>,
}

#[derive(Debug, clap::Args)]
pub struct List {
    pool: Option<String>,
}

impl Apply {
    /// Reads every file before it applies any pool.
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let mut all = Vec::new();
        for file in &self.files {
            all.extend(
                read(file, global.namespace.as_deref())
                    .with_context(|| file.display().to_string())?,
            );
        }
        let namespace = global.namespace.as_deref().unwrap_or("default");
        let mut named = HashSet::new();
        for Manifest { namespace: own, request } in &all {
            if !named.insert((own.as_deref().unwrap_or(namespace), &request.name)) {
                return Err(Error::invalid(
                    "BAD_FILE",
                    "",
                    format_args!("pool {} is given twice", request.name),
                )
                .into());
            }
        }
        let client = global.client().await?;
        exit::each(all, global.output, async |Manifest { namespace: own, request }| {
            let client = client.in_namespace(own.as_deref().unwrap_or(namespace));
            let pool =
                client.call(&request).await.with_context(|| format!("pool {}", request.name))?;
            global.output.show(&pool, || format!("pool {} applied\n", pool.name))
        })
        .await
    }
}

fn read(file: &Path, namespace: Option<&str>) -> Result<Vec<Manifest>, Error> {
    let manifests = manifests::read(&files::read(file)?)?;
    let mut named =
        manifests.iter().filter_map(|manifest| manifest.namespace.as_deref().zip(namespace));
    match named.find(|(own, asked)| own != asked) {
        Some((own, asked)) => Err(files::bad(format!(
            "it names namespace {own}, and the command {asked}: drop one of them"
        ))),
        None => Ok(manifests),
    }
}

impl Scale {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let pool = global.client().await?.scale_pool(&self.pool, self.size).await?;
        global.output.show(&pool, || format!("pool {} scaled to {}\n", pool.name, pool.size))
    }
}

impl Delete {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let client = global.client().await?;
        exit::each(self.pools, global.output, async |name| {
            global
                .output
                .show(&client.delete_pool(&name).await?, || format!("pool {name} deleted\n"))
        })
        .await
    }
}

impl List {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let client = global.client().await?;
        if let Some(name) = &self.pool {
            let pool = client.pool(name).await?;
            return global.output.show(&pool, || table(std::slice::from_ref(&pool)));
        }
        let pools = client.pools().await?;
        let json = json!({"pools": pools.iter().map(to_json).collect::<Result<Vec<_>, _>>()?});
        global.output.show_json(&json, || table(&pools))
    }
}

pub fn table(pools: &[Pool]) -> String {
    let rows = pools.iter().map(|pool| {
        let status = pool.status.clone().unwrap_or_default();
        let troubled = matches!(status.phase(), PoolPhase::Degraded | PoolPhase::Invalid);
        let problem = status
            .conditions
            .first()
            .filter(|_| troubled)
            .map(|condition| condition.message.clone());
        let [size, idle, starting, claimed, waiting] =
            [pool.size, status.idle, status.starting, status.claimed, status.waiting]
                .map(|count| count.to_string());
        let (phase, age) = (format!("{:?}", status.phase()), output::age(pool.created_at));
        [
            pool.name.clone(),
            size,
            idle,
            starting,
            claimed,
            waiting,
            phase,
            age,
            problem.unwrap_or_default(),
        ]
    });
    output::table(
        ["NAME", "SIZE", "IDLE", "STARTING", "CLAIMED", "WAITING", "PHASE", "AGE", "PROBLEM"],
        rows,
    )
}
