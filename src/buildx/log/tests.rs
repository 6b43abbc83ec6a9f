use super::*;

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap()
}

fn vertex(started: i64, completed: Option<i64>, cached: bool) -> Status {
    let (started, completed) = (Some(at(started)), completed.map(at));
    let (digest, name) = ("d".into(), "RUN make".into());
    let vertex = Vertex { digest, name, started, completed, cached, ..Vertex::default() };
    Status { vertices: vec![vertex], ..Status::default() }
}

fn output(seconds: i64, text: &str) -> Status {
    let log =
        Log { vertex: "d".into(), stream: 1, data: Base64(text.into()), timestamp: at(seconds) };
    Status { logs: vec![log], ..Status::default() }
}

/// What is recorded, and what is shown.
fn feed(log: &mut BuildLog, updates: impl IntoIterator<Item = Status>) -> [String; 2] {
    let mut all = [String::new(), String::new()];
    for mut status in updates {
        let text = log.add(&mut status);
        all[0] += str::from_utf8(&text.recorded).unwrap();
        all[1] += str::from_utf8(&text.shown).unwrap();
    }
    all
}

#[test]
fn an_execution_is_in_every_log_and_shown_by_one() {
    let (shown, settings) = (Shown::default(), Settings::default());
    let run = |updates: Vec<Status>| {
        feed(&mut BuildLog::new(LineBuffer::default(), &shown, &settings), updates)
    };
    let execution = |start| {
        let (early, late) = (output(start + 2, "a\nb"), output(start + 12, "c\nd"));
        vec![vertex(start, None, false), early, late, vertex(start, Some(start + 120), false)]
    };
    let whole = format!(
        "#1 RUN make\n#1 2.000 a\n#1 12.00 bc\n#1 120.0 d\n#1 DONE {}\n",
        units::duration(std::time::Duration::from_secs(120))
    );
    assert_eq!(run(execution(0)), [&*whole, &*whole]);
    assert_eq!(run(execution(0)), [&*whole, ""]);
    assert_eq!(run(vec![vertex(200, Some(200), true)]), ["#1 RUN make\n#1 CACHED\n", ""]);
    assert_eq!(run(execution(300)), [&*whole, &*whole], "it ran again");
}

#[test]
fn another_log_takes_over_from_one_that_stops() {
    let (shown, settings) = (Shown::default(), Settings::default());
    let [mut first, mut second] =
        [(); 2].map(|()| BuildLog::new(LineBuffer::default(), &shown, &settings));
    let beginning = || [vertex(0, None, false), output(1, "a\n")];
    assert_eq!(feed(&mut first, beginning())[1], "#1 RUN make\n#1 1.000 a\n");
    assert_eq!(feed(&mut second, beginning())[1], "");
    drop(first);
    assert_eq!(feed(&mut second, [output(2, "b\n")])[1], "#1 RUN make\n#1 2.000 b\n");
}
