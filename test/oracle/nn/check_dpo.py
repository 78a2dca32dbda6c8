"""Sets examples/dpo.ts against DPO in PyTorch, with transformers' tokenizer and PEFT's LoRA, for ten steps.

With no argument, it first writes the tiny chat model test/fixtures/dpo/, and leaves PyTorch's losses and hidden states
in its expected.json. With hf://ORG/NAME it checks that model. It exits with 1 if a loss is off by 1e-4.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

ROOT = Path(__file__).resolve().parents[3]
EXAMPLE, FIXTURE = ROOT / "examples/dpo.ts", ROOT / "test/fixtures/dpo"
PREFERENCES = [json.loads(row) for row in re.findall(r'^  (\[".*"\]),$', EXAMPLE.read_text(), re.MULTILINE)]
STEPS, BATCH, BETA = 10, 2, 0.1


def write_tiny_model():
    tokenizer = AutoTokenizer.from_pretrained(ROOT / "test/fixtures/cases/tokenizers/chatml")
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = LlamaConfig(**sizes, num_key_value_heads=2, vocab_size=len(tokenizer), initializer_range=0.3)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(FIXTURE)
    tokenizer.save_pretrained(FIXTURE)


def run_example(source: str, steps: int, folder: str) -> tuple[list[float], dict]:
    """Our losses, and our adapter after them."""
    deno = [ROOT / "node_modules/.bin/deno", "run", "-A", "--config", ROOT / "deno.json"]
    subprocess.run([*deno, EXAMPLE, source, str(steps)], cwd=folder, check=True)
    losses = [json.loads(line)["loss"] for line in Path(folder, "runs/dpo/metrics.jsonl").read_text().splitlines()]
    return losses, load_file(next(Path(folder, f"runs/dpo/checkpoints/step-{steps}").glob("[am]*.safetensors")))


def log_prob_of_answer(model, tokenizer, question: str, answer: str) -> torch.Tensor:
    prompt = [{"role": "user", "content": question}]
    start = len(tokenizer.apply_chat_template(prompt, add_generation_prompt=True)["input_ids"])
    chat = [*prompt, {"role": "assistant", "content": answer}]
    ids = torch.tensor(tokenizer.apply_chat_template(chat)["input_ids"])
    return -F.cross_entropy(model(ids[None]).logits[0, start - 1 : -1], ids[start:], reduction="sum")


def dpo_loss(model, tokenizer, question: str, *answers: str) -> torch.Tensor:
    chosen, rejected = (log_prob_of_answer(model, tokenizer, question, answer) for answer in answers)
    with torch.no_grad(), model.disable_adapter():
        chosen_before, rejected_before = (log_prob_of_answer(model, tokenizer, question, answer) for answer in answers)
    return -F.logsigmoid(BETA * ((chosen - chosen_before) - (rejected - rejected_before)))


source = sys.argv[1] if len(sys.argv) > 1 else str(FIXTURE)
if source == str(FIXTURE):
    write_tiny_model()
with tempfile.TemporaryDirectory() as folder:
    # B starts at zero, so the first step gives A no gradient, and leaves it as it was drawn. The run then resumes.
    _, first = run_example(source, 1, folder)
    ours, _ = run_example(source, STEPS, folder)

name = source.removeprefix("hf://")
tokenizer, base = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name, dtype=torch.float64)
tokens = [5, 3, 8, 13, 2]
with torch.no_grad():
    hidden = torch.cat(base(torch.tensor([tokens]), output_hidden_states=True).hidden_states[:-1])
model = get_peft_model(base, LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj", "k_proj", "v_proj", "o_proj"])).double()
for key, weight in model.named_parameters():
    if "lora_A" in key:
        weight.data.copy_(first[key.removeprefix("base_model.model.").replace(".default", "")])
trained = [weight for weight in model.parameters() if weight.requires_grad]
optimizer = torch.optim.AdamW(trained, lr=5e-4, weight_decay=0)
losses = []
for step in range(STEPS):
    pairs = [PREFERENCES[(step * BATCH + row) % len(PREFERENCES)] for row in range(BATCH)]
    loss = torch.stack([dpo_loss(model, tokenizer, *pair) for pair in pairs]).mean()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(trained, 1)
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())

if source == str(FIXTURE):
    expected = {"losses": losses, "tokens": tokens, "hiddenStates": hidden.flatten().tolist()}
    (FIXTURE / "expected.json").write_text(json.dumps(expected) + "\n")
worst = max(abs(a - b) for a, b in zip(ours, losses, strict=True))
print(json.dumps({"losses": losses, "largestDifference": worst}))
sys.exit(worst > 1e-4)
