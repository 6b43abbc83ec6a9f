//! A random definition, and what a clean build of it gives for a set of source files.

use std::collections::BTreeMap;
use std::fmt::Write;

use fastrand::Rng;

use crate::harness::BUSYBOX;

/// Contents by path.
pub type Files = BTreeMap<String, String>;

/// A source file with this content fails every job that sees it.
pub const POISON: &str = "FAIL";
pub const SECRETS: [&str; 3] = ["a/token", "x/token", "pkg/token"];

/// What outlives a job's run, or is not in its key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    None,
    PrivateCache,
    SharedCache,
    CachedWorkdir,
    Container,
    Mount,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub name: String,
    /// One folder, or else everything.
    inputs: Option<&'static str>,
    state: State,
    /// The position of an earlier job.
    needs: Option<usize>,
    dest: Option<&'static str>,
    has_built_image: bool,
    text: u32,
}

#[derive(Clone, Debug)]
pub struct Definition {
    pub jobs: Vec<Job>,
    /// Whether the target takes the first job's files.
    target_takes_job: bool,
    /// Names the existing container and the shared cache.
    owner: String,
    /// Whether the engine sees the tests' files.
    can_mount: bool,
}

impl Job {
    fn random(random: &mut Rng, position: usize, can_mount: bool) -> Self {
        use State::*;
        let states = [None, None, PrivateCache, SharedCache, CachedWorkdir, Container, Mount];
        let state = random.choice(states).filter(|it| *it != Mount || can_mount).unwrap_or(None);
        Self {
            name: format!("j{position}-{}", random.u8(..3)),
            inputs: random.choice([Some("a"), Some("x"), Option::None]).unwrap(),
            state,
            needs: (position > 0 && random.bool()).then(|| random.usize(..position)),
            dest: *random.choice(&[Option::None, Some("a"), Some("."), Some("x/../dist")]).unwrap(),
            has_built_image: state != Container && random.u8(..4) == 0,
            text: random.u32(..2),
        }
    }

    pub fn output(&self) -> String {
        let dest = self.dest.map_or_else(|| format!("out/{}", self.name), Into::into);
        format!("{dest}/{}.seen", self.name)
    }
}

impl Definition {
    pub fn random(random: &mut Rng, owner: &str, can_mount: bool) -> Self {
        let jobs = (0..random.usize(1..=2))
            .map(|position| Job::random(random, position, can_mount))
            .collect();
        Self { jobs, target_takes_job: random.bool(), owner: owner.into(), can_mount }
    }

    /// Changes one job's name, one variable, or all of the job.
    pub fn vary(&mut self, random: &mut Rng) {
        let position = random.usize(..self.jobs.len());
        let (job, other) =
            (&mut self.jobs[position], Job::random(random, position, self.can_mount));
        match random.u8(..3) {
            0 => job.name = other.name,
            1 => job.text ^= 1,
            _ => *job = other,
        }
    }

    pub fn text(&self) -> String {
        let first = &self.jobs[0].name;
        let job_context = if self.target_takes_job { format!("job:{first}") } else { "y".into() };
        let mut text = format!(
            r#"target "env" {{
                context = "env"
                dockerfile-inline = "FROM {BUSYBOX}\nCOPY baked /"
            }}
            target "base" {{
                context = "x"
                contexts = {{ one = "y", two = "z" }}
                dockerfile-inline = "FROM scratch\nCOPY . /x\nCOPY --from=one . /y\nCOPY --from=two . /z"
            }}
            target "top" {{
                context = "top"
                contexts = {{ base = "target:base", extra = "{job_context}" }}
                output = ["type=local,dest=export,mode=delete"]
            }}
            wheel "wheel" {{ files = {{ "pkg/job" = "{first}" }} }}
            job "_never" {{
                image = "{BUSYBOX}"
                secret = [for index, path in {SECRETS:?} : "id=s${{index}},src=${{path}}"]
                run = "true"
            }}
            "#
        );
        for (position, job) in self.jobs.iter().enumerate() {
            self.write_job(&mut text, position, job).unwrap();
        }
        text
    }

    /// The script copies each input to an object only if it is newer, as `make` would.
    fn write_job(&self, out: &mut String, position: usize, job: &Job) -> std::fmt::Result {
        let Job { name, text, .. } = job;
        let owner = &self.owner;
        writeln!(out, "job \"{name}\" {{\nenv = {{ TEXT = \"{text}\" }}")?;
        match (job.state, job.has_built_image) {
            (State::Container, _) => writeln!(out, "container = \"{owner}\"")?,
            (_, true) => writeln!(out, "image = \"target:env\"")?,
            (_, false) => writeln!(out, "image = \"{BUSYBOX}\"\nnetwork = \"none\"")?,
        }
        out.push_str(&match job.state {
            State::None => String::new(),
            State::PrivateCache => "caches = [\"/obj\"]".into(),
            State::SharedCache => format!("caches = [{{ path = \"/obj\", id = \"{owner}\" }}]"),
            State::CachedWorkdir => "caches = [\"/src\"]".into(),
            State::Container => format!("workdir = \"/w{position}\"\nfingerprint = \"echo 1\""),
            State::Mount => {
                "mounts = [{ from = \"tools\", to = \"/tools\" }]\nfingerprint = \"cat /tools/cc >&2\"".into()
            }
        });
        job.inputs.iter().try_for_each(|folder| write!(out, "\ninputs = [\"{folder}\"]"))?;
        job.dest.iter().try_for_each(|dest| write!(out, "\ndest = \"{dest}\""))?;
        if let Some(other) = job.needs {
            write!(out, "\nneeds = {{ needed = \"{}\" }}", self.jobs[other].name)?;
        }
        writeln!(
            out,
            r#"
            artifacts = ["/tmp/{name}.seen"]
            run = <<-END
              exec >/tmp/{name}.seen; mkdir -p /obj/{position}
              echo $TEXT $(cat /baked /tools/cc 2>/dev/null)
              for file in $(find . -type f ! -name .vbake-inputs ! -name vbake.hcl | sort); do
                object=/obj/{position}/$(echo $file | tr / _)
                if [ ! -e $object ] || [ $file -nt $object ]; then cp $file $object; fi
                if grep -qx {POISON} $object; then exit 1; fi
                echo $file $(cat $object)
              done
            END
            }}"#
        )
    }

    /// The artifact of the job at `position`, or nothing if it fails.
    pub fn artifact(&self, position: usize, sources: &Files) -> Option<String> {
        let job = &self.jobs[position];
        let mut inputs = visible(sources);
        inputs.retain(|path, _| job.inputs.is_none_or(|it| path.starts_with(&format!("{it}/"))));
        if inputs.values().any(|content| content == POISON) {
            return None;
        }
        if let Some(other) = job.needs {
            let path = format!("needed/{}.seen", self.jobs[other].name);
            inputs.insert(path, self.artifact(other, sources)?);
        }
        let baked = if job.has_built_image { &sources["env/baked"] } else { "" };
        let tool = if job.state == State::Mount { &sources["tools/cc"] } else { "" };
        let line = |words: String| Vec::from_iter(words.split_whitespace()).join(" ") + "\n";
        let listed = inputs.iter().map(|(path, content)| line(format!("./{path} {content}")));
        Some(line(format!("{} {baked}{tool}", job.text)) + &String::from_iter(listed))
    }

    /// What the target exports, or nothing if it fails.
    pub fn export(&self, sources: &Files) -> Option<Files> {
        let mut files = below(sources, "y", "extra");
        if self.target_takes_job {
            let path = format!("extra/{}.seen", self.jobs[0].name);
            files = Files::from([(path, self.artifact(0, sources)?)]);
        }
        files.extend(["x", "y", "z"].into_iter().flat_map(|folder| below(sources, folder, folder)));
        let last_line = sources["top/Dockerfile"].lines().last().unwrap();
        let [_, from, to] = Vec::from_iter(last_line.split(' '))[..] else { unreachable!() };
        files.insert(to.into(), sources.get(&format!("top/{from}"))?.clone());
        Some(files)
    }

    /// The wheel's package, or nothing if it fails.
    pub fn package(&self, sources: &Files) -> Option<Files> {
        let mut files = below(sources, "pkg", "pkg");
        files.insert(format!("pkg/job/{}.seen", self.jobs[0].name), self.artifact(0, sources)?);
        Some(files)
    }
}

/// It copies the file `from` of its context, which only `here` is, to the name `to`.
pub fn dockerfile(from: &str, to: u32) -> String {
    format!("FROM scratch\nCOPY --from=base / /\nCOPY --from=extra . /extra\nCOPY {from} {to}")
}

fn visible(sources: &Files) -> Files {
    let mut files = sources.clone();
    files.retain(|path, _| !SECRETS.contains(&path.as_str()));
    files
}

fn below(sources: &Files, folder: &str, to: &str) -> Files {
    let moved = |(path, content): (String, String)| {
        Some((format!("{to}/{}", path.strip_prefix(folder)?.strip_prefix('/')?), content))
    };
    visible(sources).into_iter().filter_map(moved).collect()
}
