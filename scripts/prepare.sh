#!/bin/sh
# npm's prepare step: builds dist/ in a checkout, also when npm has just cloned it.
set -e

install_once() {
  npm ci --global=false --location=project --ignore-scripts --no-audit --no-fund --prefer-offline "$@" >&2
}

# The npm that called us may still be unpacking into the same folder.
install() {
  install_once "$@" || { sleep 5; install_once "$@"; } || { sleep 15; install_once "$@"; }
}

# For `npm install --global GIT_URL`, npm prepares its temporary clone with --global still on. That replaces the
# folder that it is installing into with a link to the clone, which it then deletes. Put a real folder back.
target=$npm_config_global_prefix/lib/node_modules/streambench
was_link=
case $PWD in
  */tmp/git-clone*)
    if [ -L "$target" ] && [ "$(cd "$target" && pwd -P)" = "$(pwd -P)" ]; then
      rm "$target"
      mkdir -p "$target"
      was_link=yes
    fi
    ;;
esac

[ -x node_modules/.bin/tsc ] || install --include=dev --prefix .
npm run -s build

if [ -n "$was_link" ]; then
  cp package.json package-lock.json "$target"
  install --omit=dev --prefix "$target"
fi
