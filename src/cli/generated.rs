//! The definition that `vbake wheel` stands for, kept so that `why` and `shell` can use it too.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::definition;
use super::session::open_store;
use crate::bakefile::{self, Bakefile, Fallback};
use crate::digest::Digest;
use crate::environment::Environment;
use crate::scaffold::{Pip, SECRET_VARIABLE};

const TOPIC: &str = "definitions-1";
/// What messages call the file.
const NAME: &str = "vbake wheel --eject";

#[derive(Serialize, Deserialize)]
pub struct Generated {
    pub text: String,
    pub allow: Vec<String>,
    pub has_pip_settings: bool,
}

impl Generated {
    /// The definition, and the environment in which to run it.
    pub fn load(
        &self,
        args: &definition::Args,
        environment: &Environment,
        fallback: Fallback,
    ) -> Result<Option<(Bakefile, Environment)>> {
        let mut variables = environment.variables().clone();
        // The flags alone decide what is built.
        variables.insert("BUILDX_BAKE_DISABLE_VARS_ENV_LOOKUP".into(), "1".into());
        let pip_settings = self.has_pip_settings.then(|| Pip(environment).index_settings());
        variables.extend(pip_settings.flatten().map(|text| (SECRET_VARIABLE.into(), text)));
        let environment = Environment::new(environment.working_dir(), variables);

        let args =
            definition::Args { allow: [&args.allow[..], &self.allow].concat(), ..args.clone() };
        let file = bakefile::source_file(NAME, self.text.clone().into())?;
        let bakefile = args.load_files(vec![file], &environment, fallback)?;
        Ok(bakefile.map(|bakefile| (bakefile, environment)))
    }

    pub fn remember(&self, environment: &Environment) -> Result<()> {
        open_store(environment)?.save_note(TOPIC, key(environment), self)
    }
}

/// The folder's own definition. If there is none that has the names, that of the last `vbake wheel`.
pub fn own_or_last(
    args: &definition::Args,
    environment: &Environment,
    fallback: Fallback,
) -> Result<Option<(Bakefile, Environment)>> {
    let error = match args.load(environment, fallback) {
        Ok(bakefile) => return Ok(bakefile.map(|bakefile| (bakefile, environment.clone()))),
        Err(error) => error,
    };
    let is_chosen = !bakefile::named_files(&args.files, environment).is_empty()
        || environment.working_dir().join(crate::scaffold::DEFINITION).exists();
    match open_store(environment)?.note::<Generated>(TOPIC, key(environment))? {
        Some(last) if !is_chosen => last.load(args, environment, fallback),
        _ => Err(error),
    }
}

fn key(environment: &Environment) -> Digest {
    Digest::of_json(&environment.working_dir().to_string_lossy())
}
