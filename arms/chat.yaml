# Four-turn conversations, which carry the model's own replies. Add prompts_file for real ones.
backend: ollama
model: mistral
concurrency: [1, 8]
turns: 4
think_time_s: 2
prompt_length: 50..400
max_tokens: 200
