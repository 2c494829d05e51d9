//! Steering addons from a program.

use addon_channels::{
    ApplyOptions, ApprovalOutcome, ApproveOptions, Channel, Engine, HoldOptions, Kubeconfig, Outcome, Policy,
    PolicyOptions, WaitingFor,
};

use super::value_of;
use crate::lab::{Case, block_on};

#[test]
fn a_program_can_do_all_that_the_commands_can() {
    let case = Case::new();
    case.converge(&[&case.config_map("a", "1")]);
    let patch = "{target: {kind: ConfigMap}, patch: {data: {key: mine}}}";
    let text = format!("{{kind: AddonPolicy, addons: [{{name: '*', approval: manual, patches: [{patch}]}}]}}");
    let (policy, channels, options) =
        (Policy::parse("p", &text).unwrap(), [Channel::url(&case.url)], ApplyOptions::new());
    block_on(async {
        let engine = Engine::connect(&Kubeconfig::new().path(case.kubeconfig())).await.unwrap();
        let waits_for =
            async || engine.apply(&channels, &options).await.addons.remove(0).waiting.map(|it| it.waits_for);
        assert_eq!(engine.diff_with_policy(&channels, &options, &policy).await.addons[0].outcome, Outcome::Waiting);
        assert_eq!(engine.set_policy(&policy, &PolicyOptions::new()).await.unwrap().due, [case.name.as_str()]);
        assert_eq!(engine.policy().await.unwrap().text(), text);
        assert_eq!(waits_for().await, Some(WaitingFor::Approval));

        engine.hold_all(&HoldOptions::new().reason("audit")).await.unwrap();
        let approval = engine.approve(&case.name, &ApproveOptions::new()).await.unwrap();
        assert_eq!((approval.outcome, waits_for().await), (ApprovalOutcome::Approved, Some(WaitingFor::Hold)));
        engine.unhold_all().await.unwrap();
        assert_eq!(waits_for().await, None);
    });
    assert_eq!(value_of(&case, "a"), "mine");
}
