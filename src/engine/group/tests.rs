use rdkafka::mocking::MockCluster;
use rdkafka::types::RDKafkaApiKey;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_FENCED_INSTANCE_ID as FENCED;

use super::*;
use crate::kafka::{Connection, Member};

fn group() -> Group {
    Group::new("a", vec!["t".to_owned()], false, 0)
}

#[test]
fn only_the_same_member_in_the_same_or_next_generation_is_trusted() {
    let at = |member: &str, number| Some(MemberIdentity { member: member.to_owned(), number, is_classic: true });
    let judge = |confirmed, now: Option<_>| Group { confirmed, ..group() }.continuity(now.as_ref());
    assert_eq!(judge(at("a", 4), at("a", 4)), Continuity::Unbroken);
    assert_eq!(judge(at("a", 4), at("a", 5)), Continuity::Unbroken);
    assert_eq!(judge(at("a", 4), at("a", 6)), Continuity::Unknown);
    assert_eq!(judge(at("a", 4), at("b", 5)), Continuity::Broken);
    assert_eq!(judge(at("a", 4), at("", -1)), Continuity::Unknown);
    assert_eq!(judge(at("a", 4), None), Continuity::Unknown);
    assert_eq!(judge(None, at("a", 1)), Continuity::Broken);

    let mut revoked = Group { confirmed: at("a", 4), ..group() };
    revoked.on_rebalance(Rebalance::Revoked(Vec::new()), at("a", 4), Instant::now());
    assert_eq!(revoked.continuity(at("a", 4).as_ref()), Continuity::Unbroken);
    assert_eq!(revoked.continuity(at("a", 5).as_ref()), Continuity::Unknown);
}

fn await_command(group: &mut Group, member: &mut Member) -> Result<GroupCommand, EngineError> {
    let began = Instant::now();
    loop {
        // This leaves the member's id as the only ground for doubting a fence.
        group.troubled = None;
        let event = member.poll(Duration::from_millis(10))?;
        group.handle_event(event, member.metadata().map(|metadata| metadata.identity), Instant::now())?;
        match group.poll_command() {
            Some(GroupCommand::AskCoverage) | None => {}
            Some(command) => return Ok(command),
        }
        assert!(began.elapsed() < Duration::from_secs(60), "the group did not change");
    }
}

#[test]
fn a_fence_means_a_duplicate_instance_id_only_once_the_member_id_is_confirmed() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("t", 1, 1).unwrap();
    let connection = Connection { brokers: cluster.bootstrap_servers(), ..Connection::default() };
    let join = |name| (group(), Member::join(&connection, ("a", name), vec!["t".to_owned()], || {}).unwrap());

    cluster.request_errors(RDKafkaApiKey::SyncGroup, &[FENCED]);
    let (mut group, mut member) = join("joining");
    assert!(matches!(await_command(&mut group, &mut member), Ok(GroupCommand::Client(MemberCommand::ReplaceClient))));
    assert!(matches!(group.poll_command(), Some(GroupCommand::Abort(Then::DropLost(held))) if held.is_empty()));

    let (mut group, mut member) = join("settled");
    assert!(matches!(await_command(&mut group, &mut member), Ok(GroupCommand::AddTasks(_))));
    assert!(matches!(group.poll_command(), Some(GroupCommand::Client(MemberCommand::Assign))));
    member.execute(MemberCommand::Assign).unwrap();
    cluster.request_errors(RDKafkaApiKey::Heartbeat, &[FENCED]);
    assert!(matches!(await_command(&mut group, &mut member), Err(EngineError::Displaced(_))));
}
