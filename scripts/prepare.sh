#!/bin/sh
# npm's prepare step: builds dist/ in a checkout, also when npm has just cloned it.
set -e

install() {
  npm ci --global=false --location=project --ignore-scripts --no-audit --no-fund --prefer-offline "$@" >&2
}

[ -x node_modules/.bin/tsc ] || install --include=dev --prefix .
npm run -s build

# For `npm install --global GIT_URL`, npm prepares its temporary clone with --global still on. That replaces the
# folder that it is installing into with a link to the clone, which it then deletes. Put a real folder back.
target=$npm_config_global_prefix/lib/node_modules/streambench
case $PWD in
  */tmp/git-clone*)
    if [ -L "$target" ] && [ "$(cd "$target" && pwd -P)" = "$(pwd -P)" ]; then
      rm "$target"
      mkdir "$target"
      cp package.json package-lock.json "$target"
      install --omit=dev --prefix "$target"
    fi
    ;;
esac
