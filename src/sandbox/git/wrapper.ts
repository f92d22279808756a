// Git replaces its config by a rename, which fails on a mount point, and a mount is all that keeps the real config from
// the agent. So the sandbox's `git` is this script. For a command that may write the config, it gives git a directory of
// links to the repository with a copy of the config, and afterwards writes that copy back in place.

/** Where the sandbox has the real git, and the links by which git's hooks lead to the script. */
export const GIT_INSIDE = '/run/metegate-git'
/** The hooks that the commands below can start. They must not inherit the stand-in for the repository. */
export const WRAPPED_HOOKS = ['pre-push', 'post-checkout', 'post-index-change', 'reference-transaction', 'pre-auto-gc']

/** `common` is the real path of the repository whose config is a mount point. */
export function gitWrapper(common: string): string {
  return `#!/bin/sh
git=${GIT_INSIDE}/git
repository='${common.replaceAll("'", "'\\''")}'
name=\${0##*/}
case $0 in ${GIT_INSIDE}/hooks/*)
  hook=$METEGATE_GIT_HOOKS/$name
  GIT_CONFIG_PARAMETERS=\${GIT_CONFIG_PARAMETERS%"'core.hooksPath'='${GIT_INSIDE}/hooks'"}
  unset GIT_COMMON_DIR METEGATE_GIT_HOOKS
  [ -x "$hook" ] || exit 0
  exec "$hook" "$@"
esac
case $name in git-*) exec "$git" "\${name#git-}" "$@"; esac

# Git's own options come before the command, and some of them take a value.
options=0 has_value= command=
for word do
  case $has_value$word in
    -C | -c | --git-dir | --work-tree | --namespace | --config-env) has_value=1 ;;
    *) [ -n "$has_value" ] || [ "\${word#-}" != "$word" ] || { command=$word; break; }; has_value= ;;
  esac
  options=$((options + 1))
done

before= after= index=0
while [ $index -lt $# ]; do
  index=$((index + 1))
  if [ $index -le $options ]; then before="$before \\"\\\${$index}\\""; else after="$after \\"\\\${$index}\\""; fi
done
alias=$(eval "\\"\\$git\\" $before config --get \\"alias.\\$command\\"" 2> /dev/null) && command=\${alias%% *}
case $command in
  push | branch | checkout | switch | remote | config | submodule) ;;
  worktree) case " $alias $* " in *' add '*) ;; *) exec "$git" "$@"; esac ;;
  # A fetch writes the config only if it is told to, and may start git in submodules.
  pull | fetch) case " $alias $* " in *' --set-upstream '*) ;; *) exec "$git" "$@"; esac ;;
  *) exec "$git" "$@"
esac
found=$(eval "\\"\\$git\\" $before rev-parse --path-format=absolute --git-common-dir --git-path hooks" 2> /dev/null)
[ "\${found%%
*}" = "$repository" ] && links=$(mktemp -d /run/git.XXXXXX) || exec "$git" "$@"

finish() {
  trap '' INT TERM
  # Agents often stop git early, and a copy that was not completed would empty the config.
  [ -z "$is_copied" ] || cmp -s "$links/config" "$links/config.before" || cat "$links/config" > "$repository/config"
  # Renaming the current branch replaces the link to HEAD.
  [ -z "$is_copied" ] || [ -L "$links/HEAD" ] || { cp "$links/HEAD" "$repository/HEAD.lock" && mv "$repository/HEAD.lock" "$repository/HEAD"; }
  rm -r "$links"
  # A new worktree names the directory of links as its repository.
  [ "$command" != worktree ] || env -u GIT_COMMON_DIR "$git" -C "$repository" worktree repair > /dev/null 2>&1
}
is_copied=
trap finish EXIT
trap 'exit 130' INT
trap 'exit 143' TERM
[ "$command" != worktree ] || mkdir -p "$repository/worktrees"
ln -s "$repository"/* "$links"
for file in packed-refs shallow; do [ -L "$links/$file" ] || ln -s "$repository/$file" "$links"; done
rm "$links/config"
tee "$links/config" < "$repository/config" > "$links/config.before" || exit
is_copied=1
export GIT_COMMON_DIR="$links" METEGATE_GIT_HOOKS="\${found#*
}"
# \`git config\` starts no hook, and would list the setting. \`git submodule\` would pass it to other repositories.
case $command in config | submodule) ;; *) before="$before -c core.hooksPath=${GIT_INSIDE}/hooks"; esac
eval "\\"\\$git\\" $before $after"
`
}
