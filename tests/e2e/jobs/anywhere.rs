//! What a job does on every kind of host.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::files_in;
use crate::harness::{BUSYBOX, Engine, Project, Registry};

/// Where the suite runs: what points vbake at the host, and the name of busybox there.
struct TestHost {
    prepare: fn(Project) -> Project,
    flags: String,
    image: String,
}

impl TestHost {
    fn docker(prepare: fn(Project) -> Project) -> Self {
        Self { prepare, flags: String::new(), image: BUSYBOX.into() }
    }

    fn cluster() -> Self {
        let options = format!("registry={}&cache-claim=caches", Registry::open().repository("any"));
        let flags = format!("-H 'k8s://vbake/builds?{options}'");
        Self { flags, ..Self::docker(Project::beside_cluster) }
    }

    /// A project with the job `j`, which has these attributes beside its image.
    fn job(&self, attributes: &str) -> Project {
        self.project(&format!("job \"j\" {{\nimage = IMAGE\n{attributes}\n}}"))
    }

    fn project(&self, definition: &str) -> Project {
        (self.prepare)(Project::with(format!("IMAGE = \"{}\"\n{definition}", self.image)))
    }

    fn matrix(&self) -> String {
        format!("matrix {}", self.flags)
    }
}

macro_rules! suite {
    ($($name:ident: $host:expr,)*) => {$(
        mod $name {
            use super::*;
            suite!(@on $host;
                inputs_go_in_and_artifacts_come_out
                links_globs_and_folders_are_followed
                a_failure_shows_its_own_last_lines
                needs_place_each_variant_in_its_folder
                secrets_reach_the_job_and_nothing_else
                another_user_owns_the_inputs
                a_cache_outlives_a_failed_attempt
                a_timeout_ends_the_script
                running_out_of_memory_is_named
            );
        }
    )*};
    (@on $host:expr; $($test:ident)*) => {$(
        #[test]
        fn $test() {
            super::$test(&$host);
        }
    )*};
}

suite! {
    machine: TestHost::docker(|project| project.on(&Engine::machine())),
    modern: TestHost::docker(|project| project.on(&Engine::modern())),
    tls: TestHost::docker(Project::over_tls),
    ssh: TestHost::docker(Project::over_ssh),
    kubernetes: TestHost::cluster(),
}

fn inputs_go_in_and_artifacts_come_out(host: &TestHost) {
    let project = host.job(
        r#"env = { ODD = "a b'\"$(id)`x`" }
        run = "find . ! -type d | sort >/tmp/seen; ./tool >ran; cat link >linked; printf %s \"$ODD\" >odd"
        artifacts = ["/tmp/seen", "ran", "linked", "odd", "tool"]"#,
    );
    project.write("tool", "#!/bin/sh\necho $MAX_JOBS\n").write("src/é 1.c", "int");
    project.write(".dockerignore", "\u{feff}build\r\n*.hcl").write("build/plugin.so", "stale");
    project.write(".git/HEAD", "ref");
    fs::set_permissions(project.path("tool"), fs::Permissions::from_mode(0o700)).unwrap();
    symlink("src/é 1.c", project.path("link")).unwrap();

    assert_eq!(project.report(&host.matrix(), 0).statuses(), "j=built");
    assert_eq!(project.read("out/j/seen"), "./.dockerignore\n./link\n./src/é 1.c\n./tool\n");
    assert!(project.read("out/j/ran").trim().parse::<u32>().unwrap() >= 1);
    assert_eq!(project.read("out/j/linked"), "int");
    assert_eq!(project.read("out/j/odd"), "a b'\"$(id)`x`");
    assert_eq!(project.path("out/j/tool").metadata().unwrap().permissions().mode() & 0o100, 0o100);
    assert_eq!(project.report(&host.matrix(), 0).statuses(), "j=cached");
}

fn links_globs_and_folders_are_followed(host: &TestHost) {
    let project = host.job(
        r#"inputs = []
        run = <<-END
          mkdir -p /tmp/real/bin/deep /tmp/real/lib many
          ln -s /tmp/real/bin bazel-bin
          echo lib >/tmp/real/lib/a.so.1; ln -s ../lib/a.so.1 bazel-bin/a.so
          echo py >bazel-bin/deep/g.py; ln bazel-bin/deep/g.py bazel-bin/deep/h.py
          for n in $(seq 10 27); do echo $n >"many/$n x.o"; done; touch many/other
        END
        artifacts = [
          "bazel-bin/*.so",
          { from = "bazel-bin", to = "tree" },
          { from = "bazel-bin/**/g.py", to = "python/" },
          { from = "many/*.o", to = "objects" },
          { from = "absent*", optional = true },
        ]"#,
    );
    project.run(&host.matrix()).ok();
    assert_eq!(files_in(&project.path("out/j/tree")), "a.so deep/g.py deep/h.py");
    assert_eq!(project.path("out/j/objects").read_dir().unwrap().count(), 18);
    let read = |path| project.read(format!("out/j/{path}"));
    assert_eq!(
        ["a.so", "tree/deep/h.py", "python/g.py", "objects/27 x.o"].map(read),
        ["lib\n", "py\n", "py\n", "27\n"]
    );
    assert!(!project.path("out/j/a.so").is_symlink());
}

fn a_failure_shows_its_own_last_lines(host: &TestHost) {
    let project = host.job(r#"run = "seq 100; printf 'the marker'; exit 7""#);
    let outcome = project.run(&format!("{} --progress quiet", host.matrix())).exits(1);
    outcome
        .says("| 100\n| the marker\nerror: j: its script ended with exit code 7")
        .never_says("| 50\n");
    assert!(project.run("logs j").ok().stdout.starts_with("1\n2\n"));
}

fn needs_place_each_variant_in_its_folder(host: &TestHost) {
    let project = host.project(
        r#"job "part" {
          name = "part-${n}"
          matrix = { n = [1, 2, 3] }
          when = n != 3
          image = IMAGE
          inputs = []
          run = "echo ${n} >n"
          artifacts = ["n"]
        }
        job "whole" {
          image = IMAGE
          inputs = []
          needs = { "in/parts" = "part" }
          run = "grep -r . in | sort >all"
          artifacts = ["all"]
        }"#,
    );
    let report = project.report(&host.matrix(), 0);
    assert_eq!(report.statuses(), "part-1=built part-2=built part-3=skipped whole=built");
    assert_eq!(project.read("out/whole/all"), "in/parts/part-1/n:1\nin/parts/part-2/n:2\n");
}

fn secrets_reach_the_job_and_nothing_else(host: &TestHost) {
    let project = host.job(
        r#"secret = [{ id = "token", env = "TOKEN" }, { id = "key", src = "key.pem" }]
        run = "cat /run/secrets/key /run/secrets/token; echo; env; ls >seen; cat /run/secrets/[kt]* | wc -c >count"
        artifacts = ["seen", "count"]"#,
    );
    let project = project.env("TOKEN", "hunter2-token");
    project.write("key.pem", "hunter2-line\nhunter2-more\n");
    project.run(&host.matrix()).ok().says("[j] ****").never_says("hunter2");
    assert_eq!(
        (project.read("out/j/seen"), project.read("out/j/count")),
        ("seen\nvbake.hcl\n".into(), "39\n".into())
    );
    let search = project.program("grep", "-r hunter2").arg(project.store()).output().unwrap();
    assert_eq!(search.status.code(), Some(1), "{search:?}");

    project.write("key.pem", "rotated");
    assert_eq!(project.report(&host.matrix(), 0).statuses(), "j=cached");
}

fn another_user_owns_the_inputs(host: &TestHost) {
    let project = host.job(
        r#"user = "1234:99"
        inputs = ["a/b/c"]
        secret = [{ id = "s", env = "TOKEN" }]
        run = "touch a/new a/b/new; cat /run/secrets/s >/dev/null; stat -c %u:%g a/b/c >owner"
        artifacts = ["owner"]"#,
    );
    let project = project.env("TOKEN", "t0ken");
    project.write("a/b/c", "").run(&host.matrix()).ok();
    assert_eq!(project.read("out/j/owner"), "1234:99\n");
}

fn a_cache_outlives_a_failed_attempt(host: &TestHost) {
    let project = host.job(
        r#"caches = ["/cache"]
        retries = 1
        run = "test ! -e litter; touch litter; rm /cache/tried || { touch /cache/tried; exit 3; }""#,
    );
    project.run(&host.matrix()).ok().says("its script ended with exit code 3; retry 1 of 1");
}

fn a_timeout_ends_the_script(host: &TestHost) {
    let project = host.job("timeout = \"1s\"\nrun = \"sleep 600\"");
    project.run(&host.matrix()).exits(1).says("it timed out after 1.0s").says("timeout = \"1s\"");
}

fn running_out_of_memory_is_named(host: &TestHost) {
    let project = host
        .job("memory = \"32m\"\ncpus = 1\nrun = \"dd if=/dev/zero of=/dev/null bs=200M count=1\"");
    project.run(&host.matrix()).exits(1).says("it ran out of memory at its limit of 32.0 MiB");
}
