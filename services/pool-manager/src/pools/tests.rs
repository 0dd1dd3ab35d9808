use simmer_protocol::internal::Identity;

use super::*;

const VALID: &str = r#"{"size":0,"template":{"spec":{"containers":[{}]}}}"#;

fn fact(version: u64, spec: &str, status: String) -> Update<PoolFact> {
    let identity = Identity { namespace: "ns".into(), name: "p".into(), uid: "u".into(), version };
    Update::Put(PoolFact {
        identity: Some(identity),
        generation: 1,
        spec: spec.into(),
        status,
        ..Default::default()
    })
}

fn report() -> PoolReport {
    PoolReport {
        namespace: "ns".into(),
        pool: "p".into(),
        uid: "u".into(),
        generation: 1,
        counted: true,
        ..Default::default()
    }
}

/// Carries out every action that is due, as if all went well, and names them.
fn settle(pools: &mut Pools, now: Millis) -> Vec<&'static str> {
    let mut done = Vec::new();
    while let Some((key, action)) = pools.start(now) {
        done.push(match &action {
            Action::SendTarget(_) => {
                pools.acknowledge(report(), now);
                "target"
            }
            Action::WriteStatus(old, status) => {
                let version = old.identity().unwrap().version + 1;
                pools.see(fact(version, &old.spec, serde_json::to_string(status).unwrap()), now);
                "status"
            }
            Action::RemoveTarget(_) => {
                pools.forget(&key);
                "remove"
            }
        });
        pools.finish(&key, &action, true, now);
    }
    done
}

fn settled() -> Pools {
    let mut pools = Pools::default();
    pools.see(fact(1, VALID, String::new()), 0);
    assert_eq!(settle(&mut pools, 0), ["target", "status"]);
    pools
}

#[test]
fn a_pool_at_rest_causes_no_writes() {
    let mut pools = settled();
    for now in (2000..60_000).step_by(2000) {
        pools.hear(report(), now);
        assert_eq!(settle(&mut pools, now), [""; 0]);
    }
}

#[test]
fn a_target_is_sent_again_in_a_new_term_and_when_reports_stop() {
    let mut pools = settled();
    pools.begin_term(2, 1000);
    pools.hear(report(), 1000);
    assert_eq!(settle(&mut pools, 1000), ["target"]);
    assert_eq!(settle(&mut pools, 1000 + REPORT_LIFE), ["target"]);
}

#[test]
fn status_writes_are_paced() {
    let mut pools = settled();
    pools.hear(PoolReport { claimed: 1, ..report() }, 1);
    assert_eq!(settle(&mut pools, 1), [""; 0]);
    assert_eq!(settle(&mut pools, STATUS_PACE), ["status"]);
}

#[test]
fn an_invalid_spec_leaves_the_last_target_alone() {
    let mut pools = settled();
    pools.see(fact(9, r#"{"size":-1}"#, String::new()), 1000);
    assert_eq!(settle(&mut pools, 1000), ["status"]);
}

#[test]
fn a_reported_pool_that_is_not_in_the_view_is_removed_and_forgotten() {
    let mut pools = Pools::default();
    pools.hear(report(), 0);
    assert_eq!(settle(&mut pools, 0), ["remove"]);
    assert!(pools.progress.is_empty() && pools.next_due().is_none());
}

#[test]
fn a_target_that_cannot_be_sent_does_not_hold_up_the_status() {
    let mut pools = Pools::default();
    pools.see(fact(1, VALID, String::new()), 0);
    let (key, action) = pools.start(0).unwrap();
    pools.finish(&key, &action, false, 0);
    assert_eq!(settle(&mut pools, 0), ["status"]);
}
