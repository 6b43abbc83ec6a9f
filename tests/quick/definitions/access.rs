//! What a definition may touch without `--allow`.

use crate::harness::Project;

#[test]
fn file_stays_in_the_working_directory_even_through_a_link() {
    let project = Project::with(r#"target "default" { target = file("link") }"#);
    std::fs::write(project.outside("private"), "hidden").unwrap();
    std::os::unix::fs::symlink("../private", project.path("link")).unwrap();
    project.run("bake --print").exits(2).says("--allow=fs.read=").never_says("hidden");
    project.run("bake --print --allow fs.read=../priv").exits(2);
    project.run("bake --print --allow fs.write=..").exits(2);
    project.run("bake --print --allow fs.read=../private").ok().says("hidden");
    project.env("BUILDX_BAKE_ENTITLEMENTS_FS", "0").run("bake --print").ok();
}

#[test]
fn a_job_is_refused_with_the_flag_that_it_needs() {
    for (attribute, flag) in [
        (r#"dest = "../elsewhere""#, "--allow=fs.write="),
        (r#"context = "..""#, "--allow=fs.read="),
        (r#"mounts = [{ from = "..", to = "/host" }]"#, "--allow=fs.read="),
        (r#"secret = ["id=s,src=../key"]"#, "--allow=fs.read="),
        (r#"devices = ["/dev/kfd"]"#, "--allow=device=/dev/kfd"),
        (r#"network = "host""#, "--allow=network.host"),
    ] {
        let project =
            Project::with(format!("job \"a\" {{\n image = \"x\"\n run = \"y\"\n {attribute}\n}}"));
        project.run("bake a").exits(2).says(flag).says("vbake.hcl:4:");
        project.run("bake --print a").ok();
    }
}
