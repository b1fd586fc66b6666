"""How a request reaches a model.

`builtin` registers the providers, from the `presets` and the user's endpoints, and `table` says what each model can do.
Each of the three protocols has one module that writes a request and one that reads the reply: `anthropic_*` for
Messages, `responses_*` and `chat_*`. `anthropic` and `openai` hold the SDKs' clients, `transport` sends a request
through either, and `failures` and `routes` judge what went wrong.
"""
