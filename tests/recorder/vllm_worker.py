"""Takes the place of vLLM's GPU workers: it makes up tokens, and keeps a clock on which every step is equally long."""

from collections import Counter
from types import SimpleNamespace

from vllm.distributed.kv_transfer.kv_connector.v1.offloading.common import OffloadingWorkerMetadata
from vllm.v1.outputs import DraftTokenIds, KVConnectorOutput, ModelRunnerOutput


def stop_token(name):
    """Each request has its own, above any prompt's, and answers with the next: to kvsim no two answers are alike."""
    return 2**30 + 2 * int(name)


class Worker:
    def __init__(self, config, layers, setup):
        self.config, self.layers, self.setup = config, layers, setup
        self.scheduler = None  # the engine's, once it is built
        self.accepted_drafts = 0
        self.tokens_to_stop = {}  # by request, for those that end by a stop token
        self.now_ms = self.busy_until_ms = self.batches = self.last_busy_batch = 0
        self.step_read = None  # the step whose result the engine has read last
        self.first_steps = {}  # by request
        self.totals = Counter()
        self.copies = {}  # by job: the batch with which it ends, and the request that waits for it, if any

    # Starting up.

    def get_kv_cache_layer_configs(self):
        return [self.layers]

    def get_supported_kv_cache_layouts(self):
        return [["LBHNC"]]

    def determine_available_memory(self):
        return [2**50]  # the number of blocks is given

    def initialize_from_config(self, pools):
        self.block_bytes = pools[0].kv_cache_tensors[0].size // pools[0].num_blocks
        if tier := self.config.kv_transfer_config:
            tier.kv_connector_extra_config["cpu_bytes_to_use"] = self.setup.cpu_blocks * self.block_bytes

    def _ignore(self, *args, **keywords):
        return []

    collective_rpc = compile_or_warm_up_model = set_kv_cache_layout = shutdown = _ignore
    get_kv_connector_handshake_metadata = init_kv_output_aggregator = _ignore

    # Running.

    def execute_model(self, plan, non_block):
        answers = {name: self._sample(name, plan) for name in plan.num_scheduled_tokens}
        drafts = 0 if plan.skip_drafts else plan.num_spec_tokens_to_schedule
        drafted = [name for name, tokens in answers.items() if tokens]
        self.drafts = DraftTokenIds(drafted, [[0] * drafts for _ in drafted]) if drafts else None
        report, is_copying = self._copy(plan.kv_connector_metadata) if plan.kv_connector_metadata else (None, False)
        step, self.batches = self.totals["steps"], self.batches + 1
        self.busy_until_ms = max(self.busy_until_ms, self.now_ms)
        if answers or is_copying:
            self.busy_until_ms += self.setup.step_ms
            self.last_busy_batch = self.batches
            self.totals.update(steps=1, empty_steps=int(not answers), scheduled_tokens=plan.total_num_scheduled_tokens)
        elif self.batches > self.last_busy_batch + 1000:
            raise TimeoutError(f"vLLM schedules nothing after step {step}")
        self._note(plan, step)
        end_ms = self.busy_until_ms

        def read():
            self.now_ms, self.step_read = max(self.now_ms, end_ms), step
            tokens = list(answers.values())
            return ModelRunnerOutput(req_ids=list(answers), sampled_token_ids=tokens, kv_connector_output=report)

        self.future = SimpleNamespace(result=read)
        return self.future

    def sample_tokens(self, grammar_output, non_block):
        return self.future

    def take_draft_token_ids(self):
        return self.drafts

    def _sample(self, name, plan):
        if self.scheduler.requests[name].is_prefill_chunk:
            return []
        is_padding = any(new.req_id == name for new in plan.scheduled_new_reqs)
        drafts = 0 if is_padding else len(plan.scheduled_spec_decode_tokens.get(name, ()))
        tokens = [stop_token(name) + 1] * (1 + min(drafts, self.accepted_drafts))
        if (left := self.tokens_to_stop.get(name, 0)) > 0:
            self.tokens_to_stop[name] -= len(tokens)
            if left <= len(tokens):
                tokens[left - 1] = stop_token(name)
        return tokens

    def _copy(self, orders):
        """Returns the report of the copies that end with this batch, and whether any other is under way."""
        last_batch = self.batches + self.setup.transfer_steps
        for job, load in orders.load_jobs.items():
            self.copies[job] = last_batch, load.req_id
            self.totals["loaded_chunks"] += len(load.src_spec.chunk_ids)
        for job, store in orders.store_jobs.items():
            self.copies[job] = last_batch + 1, None  # vLLM starts a store with the next batch
            self.totals["stored_chunks"] += len(store.dst_spec.chunk_ids)
        ended = [job for job, (last, _) in self.copies.items() if last <= self.batches or job in orders.jobs_to_flush]
        report = KVConnectorOutput(
            finished_recving={self.copies.pop(job)[1] for job in ended} - {None},
            kv_connector_worker_meta=OffloadingWorkerMetadata(completed_jobs=dict.fromkeys(ended, 1)),
        )
        return report, bool(self.copies.keys() - orders.store_jobs.keys())

    def _note(self, plan, step):
        pool = self.scheduler.kv_cache_manager.block_pool
        used_blocks = pool.num_gpu_blocks - 1 - pool.get_num_free_blocks()  # vLLM sets one block aside
        for name, count in (("peak_used_blocks", used_blocks), ("peak_running", len(self.scheduler.running))):
            self.totals[name] = max(self.totals[name], count)
        for new in plan.scheduled_new_reqs:
            self.first_steps.setdefault(new.req_id, step)
