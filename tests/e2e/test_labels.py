"""A chat model as a classifier: the scores that docs/labels.md defines, worked out with transformers."""

import pytest
import torch
from parity import DEVICE, ON_GPU, TOLERANCE, device_flags, load_reference
from pictures import image_part, square
from serving import Server
from transformers import AutoTokenizer
from vision_families import FAMILIES

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PRIOR_WEIGHT = 0.75
TEXT = "The striker scored twice in the second half, and the home side won the cup."
# Some have several tokens, some the same first token, and one is the start of others.
LABELS = ["sports", "world", "world politics", "world music", "(none)", "cooking"]


@pytest.fixture(scope="module")
def server():
    with Server(SMOL, *device_flags(), "--max-model-len", 256, "--max-num-batched-tokens", 40) as running:
        yield running


def classify(server, **fields):
    return server.post("/classify", {"labels": LABELS} | fields)


def logprob(model, tokenizer, asked, opening, answer):
    """Of the whole reply. What its answers have in common drops out of the softmax."""
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": asked}], add_generation_prompt=True, tokenize=False
    )
    start, tokens = len(tokenizer.encode(prompt)), tokenizer.encode(prompt + opening + answer)
    with torch.no_grad():
        rows = model(torch.tensor([tokens], device=DEVICE)).logits[0].log_softmax(-1)
    return sum(rows[position - 1, tokens[position]].item() for position in range(start, len(tokens)))


@pytest.mark.skipif(ON_GPU, reason="compares float32, which runs on the CPU")
@pytest.mark.parametrize(
    ("instruction", "opening", "form"),
    [(None, 'The best label for this text is "', '{}"'), ("What is the topic?", "Answer:", " {}.")],
)
def test_the_probabilities_are_those_of_the_answers(instruction, opening, form, server):
    model, tokenizer = load_reference(SMOL), AutoTokenizer.from_pretrained(SMOL)
    question = instruction or "Which label fits this text best?"
    scores = [
        logprob(model, tokenizer, f"{TEXT}\n\n{question}", opening, form.format(label))
        - PRIOR_WEIGHT * logprob(model, tokenizer, f"N/A\n\n{question}", opening, form.format(label))
        for label in LABELS
    ]
    expected = pytest.approx(torch.tensor(scores).log_softmax(0).tolist(), abs=TOLERANCE)
    conversation = [{"role": "user", "content": [{"type": "text", "text": TEXT}]}]
    for fields in ({"input": TEXT}, {"messages": conversation}):
        result = classify(server, **fields, instruction=instruction)["data"][0]
        assert torch.tensor(result["probs"]).log().tolist() == expected
    raw = classify(server, input=TEXT, instruction=instruction, use_activation=False)["data"][0]["probs"]
    assert torch.tensor(raw).log_softmax(0).tolist() == expected


def test_the_labels_share_a_prefill_and_later_inputs_the_priors(server):
    def computed(text):
        before = server.wait_until_idle()["prefill_tokens"]
        count = classify(server, input=text, instruction="Topic?")["usage"]["prompt_tokens"]
        return count, server.wait_until_idle()["prefill_tokens"] - before

    (_, first), (count, second) = computed("A" + TEXT * 10), computed("B" + TEXT * 10)
    assert count > 200
    assert second <= count + len(LABELS) * (16 + 3)
    assert second + len(LABELS) * 3 < first


def test_truncation_cuts_the_input_and_keeps_the_question(server):
    assert "Please reduce" in server.refusal("/classify", input=TEXT * 30, labels=LABELS)["message"]
    cut = classify(server, input="one" + " two" * 400, truncate_prompt_tokens=70)
    shortest = classify(server, input="one two")["usage"]["prompt_tokens"]
    whole = classify(server, input="one" + " two" * (1 + cut["usage"]["prompt_tokens"] - shortest))
    assert 60 < cut["usage"]["prompt_tokens"] < 70
    assert cut["data"][0]["probs"] == pytest.approx(whole["data"][0]["probs"], abs=TOLERANCE)
    assert classify(server, input=TEXT * 30, truncate_prompt_tokens=-1)["data"][0]["label"] == "sports"


def test_truncation_keeps_the_turns_of_a_conversation_and_its_question(server):
    def ask(text, reply, **fields):
        messages = [{"role": "user", "content": text}, {"role": "assistant", "content": reply}]
        answer = classify(server, messages=messages, instruction="Topic?<|im_end|>", **fields)
        return answer["usage"]["prompt_tokens"], answer["data"][0]["probs"]

    count, probs = ask("one" + " two" * 400, "Three", truncate_prompt_tokens=90)
    assert 80 < count < 90
    assert probs == pytest.approx(ask("one" + " two" * (count - ask("one", "")[0]), "")[1], abs=TOLERANCE)


def test_an_input_is_never_cut_to_nothing(server):
    shortest = classify(server, input="one")["usage"]["prompt_tokens"]
    cut = server.refusal("/classify", input=TEXT, labels=LABELS, truncate_prompt_tokens=shortest - 5)
    assert "no room for the input" in cut["message"]
    assert "is empty" in server.refusal("/classify", input="", labels=LABELS)["message"]
    many = server.refusal("/classify", input=["a"] * 200, labels=[f"n{i}" for i in range(100)])
    assert "inputs times labels" in many["message"]


def test_an_image_is_encoded_once_for_all_labels(serve, tmp_path):
    server = serve(FAMILIES["idefics3"]().write(tmp_path), *device_flags(), "--no-enable-prefix-caching")
    probs = [
        classify(server, messages=[{"role": "user", "content": parts}])["data"][0]["probs"]
        for parts in ([image_part(square("red"))], [image_part(square("blue"))])
    ]
    assert probs[0] != probs[1] and sum(probs[0]) == pytest.approx(1)
    assert server.wait_until_idle()["encoded_tiles"] == 2 * 5
    messages = [{"role": "user", "content": [image_part(square("red"))]}]
    cut = server.refusal("/classify", messages=messages, labels=LABELS, truncate_prompt_tokens=100)
    assert "would cut an image" in cut["message"]


def test_the_text_before_an_image_is_cut_and_the_image_stays(serve, tmp_path):
    server = serve(FAMILIES["idefics3"]().write(tmp_path), *device_flags())

    def ask(length, **fields):
        parts = [{"type": "text", "text": "x" * length}, image_part(square("red"))]
        answer = classify(server, messages=[{"role": "user", "content": parts}], **fields)
        return answer["usage"]["prompt_tokens"], answer["data"][0]["probs"]

    shortest, _ = ask(1)
    count, probs = ask(100, truncate_prompt_tokens=shortest + 30)
    assert shortest < count < shortest + 30
    assert probs == pytest.approx(ask(1 + count - shortest)[1], abs=TOLERANCE)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [(["one"], "from 2 to 128"), (["a", "b", "a"], '"a" twice'), (["a", " "], "labels[1] is empty")],
)
def test_labels_that_leave_no_choice_are_refused(labels, cause, server):
    assert cause in server.refusal("/classify", input=TEXT, labels=labels)["message"]
