#!/bin/sh
# Fill dist/ with the code for both templates. Then run `sam deploy --guided` in this folder, or for the streaming
# one `sam deploy --guided --template-file streaming.yaml`.
exec "$(dirname "$0")/../build.sh" "$(dirname "$0")" web app.py web.py run.sh
