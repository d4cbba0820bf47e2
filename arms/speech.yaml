# Text to speech: length × cold and warm × concurrency × streamed or not.
# As it stands, it runs on the built-in server and every figure is simulated. For a real server, replace `sim`:
#   url: http://127.0.0.1:8880
#   model: kokoro
#   voice: af_heart
#   server: { command: ./start-gpu.sh }   # a cold round restarts it; without one, keep only `warm`
name: speech
backend: speech
text_length: [short, medium, long]
warm_state: [cold, warm]
concurrency: [1, 4]
stream: [true, false]
repeats: 3
record_headers: x-request-id
sim: { decode_tok_s: 1000, ttft_ms: 40, batch_slowdown: 0.2, load_ms: 200 }
