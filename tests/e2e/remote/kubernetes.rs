//! What is particular to a cluster. `jobs::anywhere` has what it shares with Docker.

use rustix::process::Signal;
use serde_json::json;

use super::{OwnImage, job};
use crate::harness::{BUSYBOX, DEBIAN, Engine, Namespace, Project, Registry, eventually};

/// `matrix` on `namespace`, with a registry for images and these other options.
fn matrix(namespace: &Namespace, options: &str) -> String {
    let registry = Registry::open().repository("cluster");
    format!("matrix -H '{}'", namespace.address(&format!("registry={registry}&{options}")))
}

fn small_job(attributes: &str) -> Project {
    job(BUSYBOX, &format!("cpus = 0.1\n{attributes}")).beside_cluster()
}

#[test]
fn a_result_from_the_cluster_is_a_hit_on_an_engine() {
    let (namespace, machine) = (Namespace::new(), Engine::machine());
    let changes = ["USER nobody", "ENV ODD='$(OWN)'"];
    let name = Registry::open().repository("published");
    let image = OwnImage::new(&machine, name, "mkdir /src; echo kept >/src/.old", &changes);
    machine.docker(&format!("push {}", image.name)).ok();
    let padding = "x".repeat(70_000);
    let run =
        format!("run = \"cat .old >a; id -un >>a; stat -c %U . >>a; hostname >>a # {padding}\"");
    let project = job(&image.name, &format!("{run}\nartifacts = [\"a\"]")).beside_cluster();

    let report = project.report(&format!("matrix -H '{}'", namespace.address("")), 0);
    assert_eq!(report.step("j")["host"], format!("k8s://vbake/{}", namespace.name));
    assert_eq!(project.read("out/j/a"), "kept\nnobody\nnobody\nvbake\n");
    assert!(namespace.list("jobs").is_empty());
    assert_eq!(project.report("matrix", 0).statuses(), "j=cached");
    assert_eq!(
        project.report("matrix --rebuild j", 0).step("j")["artifacts"],
        report.step("j")["artifacts"]
    );
}

#[test]
fn large_files_pass_through_gnu_tar_whole_or_not_at_all() {
    let project = Project::with(format!(
        r#"job "copy" {{
          image = "{DEBIAN}"
          user = "nobody"
          inputs = ["large"]
          run = "cp large 'a\\tb'"
          artifacts = ["a*"]
        }}
        job "unreadable" {{
          image = "{DEBIAN}"
          user = "65534"
          inputs = []
          run = "mkdir d; touch d/a d/b; chmod 0 d/b"
          artifacts = ["d"]
        }}"#
    ));
    let mut large = vec![0; 24 << 20];
    fastrand::Rng::with_seed(1).fill(&mut large);
    let project = project.beside_cluster();
    project.write("large", &large);
    // The one repository for this image, so that it is pushed once however often the tests run.
    let address = format!("k8s://vbake/builds?registry={}/debian", Registry::open().address);
    project
        .run(&format!("matrix -H {address}"))
        .exits(1)
        .says("d/b: Cannot open: Permission denied");
    assert!(std::fs::read(project.path("out/copy/a\\tb")).unwrap() == large);
    assert!(!project.path("out/unreadable").exists());
}

/// Closing an exec's input straight after writing loses its tail about every other time.
#[test]
fn input_that_is_sent_in_a_burst_arrives_whole() {
    let secrets: Vec<_> = (0..10).map(|n| format!("{{ id = \"s{n}\", src = \"s\" }}")).collect();
    let project =
        small_job(&format!("secret = [{}]\nrun = \"wc -c /run/secrets/*\"", secrets.join(",")));
    project.write("s", "x".repeat(70_000));
    project.run(&matrix(&Namespace::new(), "")).ok().says(" 700000 total");
}

#[test]
fn options_shape_the_pod_and_one_with_no_node_says_why() {
    let namespace = Namespace::new();
    let project = small_job(
        "run = \"true\"\nmemory = \"64m\"\ndisk = \"1m\"\ndevices = [\"amd.com/gpu=0\", \"amd.com/gpu=1\"]",
    );
    let options = "node-selector=kubernetes.io/hostname=cluster&toleration=gpu=amd:NoSchedule\
                   &service-account=vbake&resource=example.com/seat=1";
    let command = format!("{} --allow device --progress plain", matrix(&namespace, options));
    let running = project.start(&command);
    eventually("there is a pod", || !namespace.list("pods").is_empty());
    let pod = namespace.list("pods").remove(0)["spec"].take();
    assert_eq!(pod["nodeSelector"]["kubernetes.io/hostname"], "cluster");
    assert_eq!(
        pod["tolerations"][0],
        json!({ "key": "gpu", "value": "amd", "effect": "NoSchedule" })
    );
    assert_eq!(pod["serviceAccountName"], "vbake");
    let requests = json!({
        "amd.com/gpu": "2", "example.com/seat": "1",
        "cpu": "100m", "memory": "67108864", "ephemeral-storage": "1048576",
    });
    assert_eq!(pod["containers"][0]["resources"]["requests"], requests);
    running.signal(Signal::INT).finish().exits(130);
    assert!(namespace.list("jobs").is_empty());

    let impatient = command.replace("&service", "&pending-timeout=1s&service");
    project
        .run(&impatient)
        .exits(1)
        .says("its pod is unschedulable")
        .says("Insufficient amd.com/gpu");
}

#[test]
fn a_private_image_needs_a_pull_secret() {
    let (namespace, registry) = (Namespace::new(), Registry::with_password());
    let image = OwnImage::local(&Engine::machine());
    let project =
        job(&image.name, "run = \"true\"\ncpus = 0.1").beside_cluster().logged_in(&registry);
    let address = namespace.address(&format!("registry={}", registry.repository("private")));
    let refused = project.run(&format!("matrix -H '{address}'")).exits(1).says("moving the image");
    refused.says("the cluster cannot pull its image").says("pull-secret=NAME");

    let login = project.outside("docker/config.json");
    namespace
        .kubectl(&format!("create secret docker-registry login --from-file '{}'", login.display()))
        .ok();
    project
        .run(&format!("matrix -H '{address}&pull-secret=login'"))
        .ok()
        .never_says("moving the image");
}

#[test]
fn an_evicted_job_is_named_and_starts_again() {
    let namespace = Namespace::new();
    let project = small_job("run = \"echo begun; until [ -e /go ]; do sleep 0.1; done\"");
    let running = project.start(&matrix(&namespace, "")).until("[j] begun");
    let names = || -> Vec<String> {
        namespace
            .list("pods")
            .iter()
            .map(|pod| pod["metadata"]["name"].as_str().unwrap().into())
            .collect()
    };
    let first = names().remove(0);
    namespace.evict(&project, &first);
    let running = running.until("starting again, because its pod was evicted");
    eventually("the second pod is let go", || {
        let mut others = names().into_iter().filter(|name| *name != first);
        others.any(|pod| namespace.kubectl(&format!("exec {pod} -- touch /go")).code == Some(0))
    });
    running.finish().ok();
}

#[test]
fn a_killed_or_frozen_client_leaves_nothing_running() {
    let namespace = Namespace::new();
    let project = small_job("run = \"echo begun; sleep 600\"").env("VBAKE_ENGINE_TIMEOUT", "5s");
    let command = matrix(&namespace, "");
    let mut clients = Vec::new();
    for signal in [Signal::KILL, Signal::STOP] {
        clients.push(project.start(&command).until("[j] begun").signal(signal));
        let has_ended = |pod: &serde_json::Value| pod["status"]["phase"] == "Succeeded";
        eventually("the pod has ended", || namespace.list("pods").iter().all(has_ended));
    }
    // The second run has removed the first one's Job, and the cluster will remove the second's.
    let jobs = namespace.list("jobs");
    assert_eq!((jobs.len(), &jobs[0]["spec"]["ttlSecondsAfterFinished"]), (1, &json!(60)));
}

#[test]
fn a_cluster_that_refuses_is_quoted() {
    let (namespace, project) = (Namespace::new(), small_job("run = \"true\""));
    let outcome = project.run(&matrix(&namespace, "service-account=absent")).exits(1);
    outcome.says("the cluster will not make its pod").says("serviceaccount \"absent\" not found");
    let elsewhere = matrix(&namespace, "").replace(&namespace.name, "default");
    project.run(&elsewhere).exits(1).says("cannot create resource \"jobs\"").says("rbac.yaml");
    project.run("matrix -H k8s://absent/builds").exits(2).says("cannot use k8s://absent/builds");
}

#[test]
fn what_a_cluster_cannot_give_is_refused_before_anything_runs() {
    let busybox = format!("image = \"{BUSYBOX}\"");
    for (attributes, complaint) in [
        ("container = \"mine\"".to_owned(), "has no existing containers"),
        ("image = \"target:t\"".to_owned(), "only through a registry"),
        (format!("{busybox}\nnetwork = \"none\""), "cannot give a job that network"),
        (
            format!("{busybox}\nmounts = [{{ from = \".\", to = \"/m\" }}]"),
            "this machine's folders",
        ),
    ] {
        let project = Project::with(format!(
            "target \"t\" {{}}\njob \"a\" {{\n{busybox}\nrun = \"echo begun\"\n}}\n\
             job \"j\" {{\nrun = \"true\"\n{attributes}\n}}"
        ));
        let outcome = project.beside_cluster().run("matrix -H k8s://vbake/builds --allow 'fs=*'");
        outcome.exits(2).says(complaint).says("vbake.hcl:").never_says("[a] begun");
    }
}

#[test]
fn beside_an_engine_such_a_job_goes_to_the_engine() {
    let (project, engine) = (small_job("run = \"true\"\nnetwork = \"none\""), Engine::machine());
    let report = project.report(&format!("matrix -H k8s://vbake/builds -H {}", engine.host), 0);
    assert_eq!(report.step("j")["host"], engine.host);
}
