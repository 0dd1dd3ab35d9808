//! `simmer bench --failover`: how long a caller waits when a leader stops.

use std::cell::Cell;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde_json::json;
use simmer_client::Client;
use simmer_client::v1::{AcquireClaimRequest, Claim};
use simmer_local_stack::{Process, Signal, Stack, wait_for};

use super::{Latencies, PATIENCE, fill, stocked};
use crate::local;
use crate::output::{self, Format};

const POOL: &str = "failover";
const PAUSE: Duration = Duration::from_millis(10);

pub async fn run(rounds: u32, format: Format) -> anyhow::Result<()> {
    let work = async |stack: &mut Stack| measure(stack, rounds).await;
    let (rows, claims) = local::with_temporary_stack(2, Duration::ZERO, work).await?;
    let rows: Vec<_> = rows
        .iter()
        .map(|(service, signal, waits)| {
            (service, signal, waits.percentile_ms(50), waits.percentile_ms(100))
        })
        .collect();
    let entries = rows.iter().map(|(service, signal, p50, max)| json!({"service": service, "signal": signal, "p50_ms": p50, "max_ms": max}));
    let json = json!({"failover": entries.collect::<Vec<_>>(), "rounds": rounds, "claims_kept": claims, "simulated_kubelets": true});
    format.show_json(&json, || {
        let cells = rows.iter().map(|(service, signal, p50, max)| [service.to_string(), signal.to_string(), format!("{p50:.0}"), format!("{max:.0}")]);
        let table = output::table(["LEADER", "SIGNAL", "MEDIAN MS", "WORST MS"], cells);
        format!("{table}\nThe longest wait of a caller in each of {rounds} rounds. All {claims} claims kept their pods. The kubelets are simulated.\n")
    })
}

async fn measure(
    stack: &mut Stack,
    rounds: u32,
) -> anyhow::Result<(Vec<(&'static str, &'static str, Latencies)>, usize)> {
    let client = Client::connect(&stack.address()?).await?;
    fill(&client, POOL, 200).await?;
    let (mut rows, mut claims) = (Vec::new(), Vec::new());
    for service in ["pod-factory", "pool-manager"] {
        for (name, signal) in [("SIGKILL", Signal::KILL), ("SIGTERM", Signal::TERM)] {
            eprintln!("Sending {name} to the leading {service}, {rounds} times");
            let mut waits = Vec::new();
            for _ in 0..rounds {
                stocked(&client, POOL).await?;
                waits.push(round(stack, &client, service, signal, &mut claims).await?);
            }
            rows.push((service, name, Latencies::new(waits)));
        }
    }
    let mut pods = HashSet::new();
    for claim in &claims {
        ensure!(client.claim(&claim.id).await? == *claim, "claim {} has changed", claim.id);
        ensure!(
            pods.insert(claim.pod.as_ref().map(|pod| &pod.uid)),
            "the pod of claim {} was given twice",
            claim.id
        );
    }
    Ok((rows, claims.len()))
}

/// Stops the leader under a steady caller, and returns that caller's longest wait.
/// Claims do not pass through the pool-manager, so its caller also reads the pool.
async fn round(
    stack: &mut Stack,
    client: &Client,
    service: &str,
    signal: Signal,
    claims: &mut Vec<Claim>,
) -> anyhow::Result<Duration> {
    let index = wait_for("a leader", PATIENCE, async || {
        leader(stack, service).await.context("there is none")
    })
    .await?;
    let old = stack.processes[index].clone();
    let over = Cell::new(false);
    let caller = async {
        let mut longest = Duration::ZERO;
        loop {
            let (last, started) = (over.get(), Instant::now());
            let request = AcquireClaimRequest {
                id: simmer_client::new_claim_id(),
                pool: POOL.to_owned(),
                ..Default::default()
            };
            claims.push(client.acquire(request).await?);
            if service == "pool-manager" {
                client.pool(POOL).await?;
            }
            longest = longest.max(started.elapsed());
            if last {
                return anyhow::Ok(longest);
            }
            tokio::time::sleep(PAUSE).await;
        }
    };
    let stopper = async {
        // Any point between two renewals of the lease.
        tokio::time::sleep(Duration::from_millis(fastrand::u64(50..800))).await;
        old.signal(signal);
        old.ended(PATIENCE).await?;
        over.set(true);
        Ok(())
    };
    let (longest, ()) = tokio::try_join!(caller, stopper)?;

    stack.processes[index].start()?;
    stack.save()?;
    wait_for("the standby", PATIENCE, async || stack.processes[index].get("/readyz").await).await?;
    Ok(longest)
}

async fn leader(stack: &Stack, service: &str) -> Option<usize> {
    let leads = async |process: &Process| process.name == service && process.is_leader().await;
    futures::future::join_all(stack.processes.iter().map(leads))
        .await
        .into_iter()
        .position(|leads| leads)
}
