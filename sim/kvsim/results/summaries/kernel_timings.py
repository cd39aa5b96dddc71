"""A profile's headline measurements, as tables."""

from kvsim.costs.profile import DIRECTIONS, LAYOUTS, SLOT_MAPPINGS, SWAP_KERNELS, Profile, Sample, predicted_s


def kernel_timings(profile: Profile) -> list[list[str]]:
    """Rows of text, under a header."""

    def samples(kernel: str, **shape: int | str) -> list[Sample]:
        return [s for s in profile.samples if s.kernel == kernel and shape.items() <= s.shape.items()]

    def micros(kernels: list[str], **shape: int | str) -> str:
        return " / ".join(f"{s.median_s * 1e6:,.0f}" for kernel in kernels for s in samples(kernel, **shape)) + " us"

    rates = profile.rates
    copy = "one large pinned copy" if profile.device_type == "cuda" else "one large copy within host memory"
    rows = [
        ["Measurement", profile.device],
        ["bf16 matrix product", f"{rates.flops_per_s / 1e12:.3g} TFLOP/s"],
        ["Memory copy, read + written", f"{rates.memory_bytes_per_s / 1e9:,.0f} GB/s"],
        [
            f"{copy.capitalize()}, out / in",
            f"{rates.out_bytes_per_s / 1e9:.1f} / {rates.in_bytes_per_s / 1e9:.1f} GB/s",
        ],
    ]
    for layout in LAYOUTS:
        for kernel in SWAP_KERNELS:
            for blocks in (8, 64, 256) if kernel == "tuned" else (8,):
                shares = [
                    f"{_rate(swap, 'bytes') / _rate(large, 'large_copy_bytes'):.0%}"
                    for name in (f"swap {direction} {kernel}" for direction in DIRECTIONS)
                    for large in samples(f"large copy beside {name}", layout=layout, blocks=blocks)
                    for swap in samples(name, **large.shape)
                ]
                if shares:
                    rows.append([f"Swap of {blocks} blocks, {layout}, {kernel}", f"{' / '.join(shares)} of it"])
    rows.append(
        ["1,024 block pairs, as a dict / as a tensor", micros(["pairs as dict", "pairs as tensor"], pairs=1024)]
    )
    slots = [f"slots {way}" for way in SLOT_MAPPINGS]
    rows.append([f"Slots of 8,192 tokens, {' / '.join(SLOT_MAPPINGS)}", micros(slots, tokens=8192)])

    vocabulary = profile.sampling_mask.vocabulary
    count = max([size for size in profile.sampling_mask.by_rows.sizes if size <= 256], default=1)
    mask = ["mask pack", "mask to host", "mask to lists"]
    rows.append([f"Mask of {count} x {vocabulary:,}: pack / copy / lists", micros(mask, rows=count)])
    for pack, plain in zip(samples("mask pack", rows=count), samples("mask pack plainly", rows=count), strict=False):
        share = count * vocabulary * (4 + 1 / 8) / pack.median_s / rates.memory_bytes_per_s
        rows.append(["Packing", f"{share:.0%} of memory bandwidth, {plain.median_s / pack.median_s:.1f}x plain torch"])
    return [*rows, ["Calibration took", f"{profile.calibration_s:.0f} s"]]


def step_timings(profile: Profile) -> list[list[str]]:
    """For each shape, two steps by its curves, and the curves' error on the batches that were held out."""
    rows = [["Shape", "TP", "KV", "One decode", "Prefill of 8,192", "Held out", "Median error", "Worst"]]
    for fit in profile.steps:
        cost, error = fit.curves.cost(fit.timed_model, fit.tp, fit.kv_dtype), fit.held_out_error
        seconds = predicted_s(cost, [], [(1000, 1, 1)]), predicted_s(cost, [(0, 8192)], [])
        shape, times = [fit.model, str(fit.tp), fit.kv_dtype], [f"{1000 * each:,.1f} ms" for each in seconds]
        rows.append([*shape, *times, str(error.cases), f"{error.median:.1%}", f"{error.worst:.1%}"])
    return rows


def _rate(sample: Sample, size: str) -> float:
    return int(sample.shape[size]) / sample.median_s
