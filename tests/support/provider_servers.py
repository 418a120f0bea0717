"""Scripted loopback servers in the wire formats of Gemini, Anthropic and Ollama. Scripts are as for ModelServer."""

import json

from support.model_server import ModelServer, RawResponse, TruncatedSample, serialize_sample


def build_google_error(code, status, message, details=()):
    return RawResponse(code, {"error": {"code": code, "status": status, "message": message, "details": list(details)}})


def build_anthropic_error(code, kind, message, headers=None):
    return RawResponse(code, {"type": "error", "error": {"type": kind, "message": message}}, headers or {})


class GeminiServer(ModelServer):
    """Also accepts resumable uploads. A file is PROCESSING until it is polled, and then has `file_state`."""

    prefix = ""

    def __init__(self, reply=None, file_state="ACTIVE"):
        super().__init__(reply)
        self.files, self.deleted, self.file_state = [], [], file_state

    def route(self, path, headers, data):
        command = headers.get("x-goog-upload-command", "")
        if command == "start":
            self.files.append(b"")
            return RawResponse(200, {}, {"X-Goog-Upload-URL": f"{self.url}/session/{len(self.files) - 1}"})
        if command:
            number = int(path.rpartition("/")[2])
            self.files[number] += data
            status = "final" if "finalize" in command else "active"
            return RawResponse(
                200, {"file": self._describe_file(f"files/f{number}", "PROCESSING")}, {"X-Goog-Upload-Status": status}
            )
        if path.startswith("/v1beta/files/"):
            name = path.removeprefix("/v1beta/")
            if headers[":method"] == "DELETE":
                self.deleted.append(name)
                return RawResponse(200, {})
            return RawResponse(200, self._describe_file(name, self.file_state))
        return super().route(path, headers, data)

    def _describe_file(self, name, state):
        return {"name": name, "uri": f"{self.url}/v1beta/{name}", "state": state}

    def generates(self, path):
        return path.endswith(":generateContent")

    def schema(self, request):
        return request.get("generationConfig", {}).get("responseJsonSchema")

    def samples(self, request):
        return request.get("generationConfig", {}).get("candidateCount", 1)

    def completion(self, request, samples):
        candidates = [
            {
                "content": {
                    "role": "model",
                    "parts": [{"text": "Hmm.", "thought": True}, {"text": serialize_sample(sample)}],
                },
                "finishReason": "MAX_TOKENS" if isinstance(sample, TruncatedSample) else "STOP",
            }
            for sample in samples
        ]
        usage = {"promptTokenCount": 100, "candidatesTokenCount": 10 * len(samples), "thoughtsTokenCount": 5}
        return {"candidates": candidates, "usageMetadata": usage}


class AnthropicServer(ModelServer):
    prefix = ""

    def generates(self, path):
        return path == "/v1/messages"

    def schema(self, request):
        if request.get("tools"):
            return request["tools"][0]["input_schema"]
        return request.get("output_config", {}).get("format", {}).get("schema")

    def completion(self, request, samples):
        sample = samples[0]
        block, stop_reason = {"type": "text", "text": serialize_sample(sample)}, "end_turn"
        if request.get("tools") and isinstance(sample, dict):
            block, stop_reason = {"type": "tool_use", "id": "toolu", "name": "reply", "input": sample}, "tool_use"
        return {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "thinking", "thinking": "Hmm.", "signature": ""}, block],
            "stop_reason": "max_tokens" if isinstance(sample, TruncatedSample) else stop_reason,
            "usage": {"input_tokens": 70, "cache_read_input_tokens": 30, "output_tokens": 10},
        }


class OllamaServer(ModelServer):
    """Has one model, `tiny`."""

    prefix = ""

    def __init__(self, reply=None, window=32768, capabilities=("completion", "vision")):
        super().__init__(reply)
        self.card = {
            "capabilities": list(capabilities),
            "model_info": {"general.architecture": "llama", "llama.context_length": window},
        }

    def route(self, path, headers, data):
        if path == "/api/ps":
            return RawResponse(200, {"models": []})
        if path == "/api/show":
            name = json.loads(data)["model"]
            return (
                RawResponse(200, self.card)
                if name == "tiny"
                else RawResponse(404, {"error": f"model '{name}' not found"})
            )
        return super().route(path, headers, data)

    def generates(self, path):
        return path == "/api/chat"

    def schema(self, request):
        return request.get("format")

    def completion(self, request, samples):
        return {
            "message": {"role": "assistant", "content": serialize_sample(samples[0]), "thinking": "Hmm."},
            "done": True,
            "done_reason": "length" if isinstance(samples[0], TruncatedSample) else "stop",
            "prompt_eval_count": 100,
            "eval_count": 10,
        }
