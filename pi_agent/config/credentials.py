"""The credentials that can act on an account, as files and as variables. Commands get none unless the user says so."""

import os
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

# `$NAME` is a variable that moves the place. Package managers' settings are not here, since hiding them would
# silently change the registry: their secrets are blanked instead.
PLACES = {
    "keys": "~/.ssh ~/.gnupg $GNUPGHOME ~/.netrc $NETRC ~/.config/sops/age",
    "clouds": """
        ~/.aws $AWS_SHARED_CREDENTIALS_FILE $AWS_WEB_IDENTITY_TOKEN_FILE ~/.azure $AZURE_CONFIG_DIR ~/.config/gcloud
        $CLOUDSDK_CONFIG $GOOGLE_APPLICATION_CREDENTIALS ~/.boto ~/.s3cfg ~/.oci ~/.config/doctl ~/.config/hcloud
        ~/.config/rclone ~/.fly/config.yml ~/.config/.wrangler/config ~/.config/netlify ~/.local/share/com.vercel.cli
        ~/.terraform.d/credentials.tfrc.json ~/.pulumi/credentials.json ~/.vault-token ~/.databrickscfg
    """,
    "forges": """
        ~/.git-credentials ~/.config/git/credentials ~/.config/gh/hosts.yml $GH_CONFIG_DIR/hosts.yml ~/.config/hub
        ~/.config/glab-cli ~/.config/github-copilot
    """,
    "publishing": """
        ~/.pypirc ~/.cargo/credentials ~/.cargo/credentials.toml $CARGO_HOME/credentials.toml ~/.gem/credentials
        ~/.local/share/gem/credentials ~/.cache/huggingface/token ~/.cache/huggingface/stored_tokens $HF_HOME/token
    """,
    "containers": """
        ~/.docker/config.json $DOCKER_CONFIG/config.json ~/.config/containers/auth.json
        $XDG_RUNTIME_DIR/containers/auth.json ~/.kube $KUBECONFIG /var/run/secrets/kubernetes.io
    """,
    "browsers": """
        ~/.mozilla ~/.config/mozilla ~/.thunderbird ~/.config/google-chrome ~/.config/chromium ~/.config/BraveSoftware
        ~/.config/microsoft-edge ~/.config/vivaldi ~/.config/opera ~/snap/firefox ~/snap/chromium
        ~/.var/app/org.mozilla.firefox
    """,
    "keyrings": "~/.local/share/keyrings ~/.local/share/kwalletd ~/.local/share/python_keyring ~/.password-store",
    "history": """
        ~/.bash_history ~/.zsh_history ~/.zhistory ~/.histfile $HISTFILE ~/.local/share/fish/fish_history
        ~/.local/share/atuin ~/.python_history ~/.node_repl_history ~/.psql_history ~/.mysql_history
    """,
    "agents": """
        ~/.config/anthropic $ANTHROPIC_CONFIG_DIR ~/.claude/.credentials.json ~/.codex/auth.json ~/.pi/agent/auth.json
        ~/.gemini/oauth_creds.json ~/.local/share/opencode/auth.json ~/.claude.json
    """,
}
MACOS_PLACES = [
    *("~/Library/Keychains", "~/Library/Cookies", "~/Library/Safari", "~/.zsh_sessions", "~/.bash_sessions"),
    *(f"~/Library/Application Support/{name}" for name in ("Google/Chrome", "Firefox", "BraveSoftware", "Arc")),
    *(f"~/Library/Application Support/{name}" for name in ("Chromium", "Microsoft Edge", "com.vercel.cli")),
]

_VARIABLE = re.compile(
    r"""
    AWS_(ACCESS_KEY_ID|SECRET_(ACCESS_)?KEY|(SESSION|SECURITY|CONTAINER_AUTHORIZATION)_TOKEN|CONTAINER_CREDENTIALS_\w+)
    | (AZURE|ARM)_(\w*_)?(SECRET|PASSWORD|TOKEN|ACCESS_KEY|STORAGE_KEY|CONNECTION_STRING|PAT)
    | (GOOGLE|GCP|GCLOUD|CLOUDSDK)_(\w*_)?(CREDENTIALS(_JSON)?|ACCESS_TOKEN|KEYFILE_JSON|SERVICE_(ACCOUNT_)?KEY)
    | (CLOUDFLARE|CF|DIGITALOCEAN|HCLOUD|LINODE|SCW|FLY|HEROKU|VERCEL|NETLIFY|RAILWAY|FIREBASE|PULUMI|TFE|VAULT
        |DATABRICKS|DOPPLER|GITHUB|GH|GITLAB|GLAB|GL|GITEA|FORGEJO|BITBUCKET|HOMEBREW_GITHUB|ACTIONS|CI_JOB|CI_REGISTRY
        |CI_DEPLOY|NPM|NODE_AUTH|TWINE|PYPI|UV_PUBLISH|FLIT|MATURIN|CARGO_REGISTRY|GEM_HOST|NUGET|HF|HUGGING_FACE_HUB
        |DOCKER|DOCKERHUB|KUBE|OP)_(\w*_)?(TOKEN|API_KEY|SECRET_KEY|PASSWORD|PAT)
    | (TF_TOKEN|POETRY_PYPI_TOKEN|OP_SESSION)_\w+
    | HATCH_INDEX_AUTH | DOCKER_AUTH_CONFIG | KUBECONFIG_DATA | SYSTEM_ACCESSTOKEN | BW_SESSION | SOPS_AGE_KEY
    | (SSH|GPG)_(PRIVATE_KEY|PASSPHRASE)
    """,
    re.VERBOSE,
)
_TOKEN = re.compile(r"(gh[pousr]_|github_pat_|glpat-|pypi-Ag|dop_v1_)[\w.-]{20,}")  # under whatever name


def is_credential(name: str, value: str = "") -> bool:
    """Whether a variable is an account's credential, by its name or by the form of its value."""
    return bool(_VARIABLE.fullmatch(name) or _TOKEN.fullmatch(value))


def withheld(environment: Mapping[str, str], passed: Iterable[str]) -> list[str]:
    """The names of the credentials in an environment, but for those that match a pattern in `passed`."""
    found = [name for name, value in environment.items() if is_credential(name, value)]
    return [name for name in found if not any(fnmatchcase(name, pattern) for pattern in passed)]


def expand(places: Iterable[str]) -> list[str]:
    """Fill in `~` and a leading `$NAME`. A place whose variable is not set is left out."""
    home = os.path.expanduser("~")
    moved_config = os.environ.get("XDG_CONFIG_HOME")
    found: list[str] = []
    for place in places:
        first, slash, rest = place.partition("/")
        if first.startswith("$"):
            found += [root + slash + rest for root in os.environ.get(first[1:], "").split(os.pathsep) if root]
        elif first == "~":
            found.append(home + slash + rest)
        else:
            found.append(place)
        if moved_config and place.startswith("~/.config/"):
            found.append(moved_config + place.removeprefix("~/.config"))
    # People point such variables at /dev/null to switch a feature off.
    return [path for path in found if os.path.isabs(path) and path != os.devnull]
