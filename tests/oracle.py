"""Translation written the slow and plain way, on a stock pipeline: whole maps, one pass at a time.

It shares no code with vct, and follows docs/method.md.
"""

import math

import numpy as np
import torch
from diffusers.models.attention_processor import Attention


class Maps:
    """An attention processor that hands each layer's projections to a function."""

    def __init__(self, name, oracle):
        self.name, self.oracle = name, oracle

    def __call__(self, attn, hidden_states, encoder_hidden_states=None, attention_mask=None):
        context = hidden_states if encoder_hidden_states is None else encoder_hidden_states
        q, k, v = attn.to_q(hidden_states), attn.to_k(context), attn.to_v(context)
        q, k, v = map(attn.head_to_batch_dim, (q, k, v))
        self.oracle.seen[self.name] = q, k, v
        output = self.oracle.rule(self.name, q, k, v)
        output = attention_map(q, k) @ v if output is None else output
        return attn.to_out[0](attn.batch_to_head_dim(output))


def attention_map(q, k):
    return (q @ k.mT / math.sqrt(q.size(-1))).softmax(-1)


def move(z, e, a, b):
    return b.sqrt() * (z - (1 - a).sqrt() * e) / a.sqrt() + (1 - b).sqrt() * e


class Oracle:
    def __init__(self, pipeline, settings):
        self.pipeline, self.settings, steps = pipeline, settings, settings.steps
        self.is_xl, self.alphas = (
            hasattr(pipeline, "text_encoder_2"),
            pipeline.scheduler.alphas_cumprod,
        )
        self.t = [1 + (steps - 1 - i) * (1000 // steps) for i in range(steps)]
        self.a = [self.alphas[t] for t in (*self.t, 0)]
        for name, layer in pipeline.unet.requires_grad_(False).named_modules():
            if isinstance(layer, Attention):
                layer.set_processor(Maps(name, self))

    def contexts(self, prompt):
        """The prompt's and the absent prompt's: [states], or [states, pooled]."""
        found = self.pipeline.encode_prompt(
            prompt, device="cpu", num_images_per_prompt=1, do_classifier_free_guidance=True
        )
        return found[0 if prompt else 1 :: 2], found[1::2]

    def noise(self, z, i, context, rule=lambda *_: None):
        """The prediction, and each layer's q, k and v."""
        self.rule, self.seen, size = rule, {}, [8 * side for side in z.shape[2:]]
        added = {"text_embeds": context[-1], "time_ids": torch.tensor([[*size, 0, 0, *size]])}
        out = self.pipeline.unet(
            z, self.t[i], context[0], added_cond_kwargs=added if self.is_xl else None
        ).sample
        if self.pipeline.scheduler.config.prediction_type == "v_prediction":
            out = self.a[i].sqrt() * out + (1 - self.a[i]).sqrt() * z
        return out, self.seen

    def invert(self, image, empty, reuse=0):
        """The pivots, and what each step's pass saw."""
        vae, steps, a = self.pipeline.vae, self.settings.steps, self.a
        pixels = torch.tensor(np.asarray(image)).permute(2, 0, 1)[None] / 127.5 - 1
        pivots, seen = [vae.encode(pixels).latent_dist.mean * vae.config.scaling_factor], []
        for i in reversed(range(steps)):
            if reuse and i == steps - 1:
                e, layers = 0, None
            else:
                e, layers = self.noise(pivots[0], i + (i < int(reuse * steps)), empty)
            pivots.insert(0, move(pivots[0], e, a[i + 1], a[i]))
            seen.insert(0, layers)
        return pivots, seen

    def tune(self, pivots, empty):
        w, a, path, embeddings, u = self.settings.guidance, self.a, [pivots[0]], [], empty
        for i in range(self.settings.steps):
            e_empty, u = self.noise(path[i], i, empty)[0], [x.clone().requires_grad_() for x in u]
            adam = torch.optim.Adam(u, 0.01 * (1 - i / 100))

            def following(i=i, u=u, e_empty=e_empty):
                e = self.noise(path[i], i, u)[0]
                return move(path[i], e + w * (e_empty - e), a[i], a[i + 1])

            for _ in range(self.settings.content_iterations):
                with torch.enable_grad():
                    adam.zero_grad()
                    (loss := (following() - pivots[i + 1]).square().mean()).backward()
                adam.step()
                if loss < 1e-5 + 2e-5 * i:
                    break
            embeddings.append(u := [x.detach() for x in u])
            path.append(following())
        return path, embeddings

    def control(self, i, n, content, reference):
        s, last = self.settings, len(self.pipeline.unet.up_blocks) - 1
        coarsest = min(name for name in content if name.startswith("up_blocks"))[:11]

        def rule(name, q, k, v):
            theirs = attention_map(*content[name][:2])
            if name.endswith("attn2"):
                if i >= int(s.cross_attention * (s.steps + 1)):
                    return None
                spliced = theirs.clone()
                spliced[..., 1 : n + 1] = attention_map(q, k)[..., 1 : n + 1]
                spliced[..., n + 1] = theirs[..., 1]
                spliced[..., :n] /= 2
                return spliced @ v
            if reference and name.startswith("up_blocks") and not name.startswith(coarsest):
                q = s.content_queries * content[name][0] + (1 - s.content_queries) * q
                return attention_map(s.sharpen * q, reference[name][1]) @ reference[name][2]
            is_finest = name.startswith(("down_blocks.0", f"up_blocks.{last}"))
            return theirs @ v if i < int(s.self_attention * s.steps) and not is_finest else None

        return rule

    @torch.no_grad()
    def translate(self, image, prompt, reference=None):
        """The prompt stands for the concept."""
        s, a = self.settings, self.a
        c_ref, empty = self.contexts(prompt)
        n = len(self.pipeline.tokenizer(prompt).input_ids) - 2
        path, u = self.invert(image, empty, s.reuse_passes)[0], [empty] * s.steps
        if s.content_iterations:
            path, u = self.tune(path, empty)
        z, memories = path[0], [None] * s.steps
        if reference:
            (start, *_), memories = self.invert(reference, empty)
            std, mean = torch.std_mean(z, (2, 3), keepdim=True)
            z = (z - mean) / std * start.std((2, 3), keepdim=True) + start.mean(
                (2, 3), keepdim=True
            )
        for i in range(s.steps):
            e_content, content = self.noise(path[i], i, empty)
            e_src = self.noise(z, i, u[i])[0]
            e_ref = self.noise(z, i, c_ref, self.control(i, n, content, memories[i]))[0]
            w = s.guidance if i < int(s.guidance_until * s.steps) else 1
            z = move(z, e_src + w * (e_ref - e_src), a[i], a[i + 1])
            if not s.content_iterations:
                z = z + path[i + 1] - move(path[i], e_content, a[i], a[i + 1])
        return self.decode(z)

    def decode(self, z):
        """Bytes, [height, width, 3]."""
        vae = self.pipeline.vae
        pixels = vae.decode(z / vae.config.scaling_factor).sample[0].permute(1, 2, 0)
        return (127.5 * (pixels + 1)).round().clamp(0, 255).numpy()
