"""Run the tasks of a Numba kernel on torch's OpenMP threads.

After each torch operator, those threads spin for several milliseconds. A separate thread pool would compete with them
for the cores, and its threads take about 50 µs to wake, against 2 µs for these.
"""

import ctypes
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..._compat.torch_openmp import find_gomp_parallel

_GOMP_PARALLEL_SYMBOL = "semigcn_gomp_parallel"

# Without OpenMP the kernels never call the symbol, but it must still resolve when they are linked.
_NO_OP_CALLBACK = ctypes.CFUNCTYPE(None)(lambda: None)

_gomp_parallel = find_gomp_parallel()
IS_AVAILABLE = _gomp_parallel is not None
if _gomp_parallel is None:
    _gomp_parallel = ctypes.cast(_NO_OP_CALLBACK, ctypes.c_void_p)
binding.add_symbol(_GOMP_PARALLEL_SYMBOL, _gomp_parallel.value)


def _emit_worker_function(kernel: ir.Function, job_type: ir.Type) -> ir.Function:
    """Emit the function that each OpenMP thread runs: it claims task indices and calls ``kernel`` until none is left.

    Its argument points to a struct of ``job_type``, which has a field for each argument of ``kernel``. The last two
    fields are the shared counter of claimed tasks and ``num_tasks``.
    """
    worker_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
    worker = ir.Function(kernel.module, worker_type, f"{kernel.name}.worker")
    worker.linkage = "internal"
    entry_block = worker.append_basic_block()
    claim_block = worker.append_basic_block()
    call_block = worker.append_basic_block()
    exit_block = worker.append_basic_block()

    builder = ir.IRBuilder(entry_block)
    job = builder.bitcast(worker.args[0], job_type.as_pointer())
    field_pointers = [cgutils.gep_inbounds(builder, job, 0, index) for index in range(len(kernel.args))]
    *argument_pointers, task_counter_pointer, num_tasks_pointer = field_pointers
    arguments = [builder.load(pointer) for pointer in argument_pointers]
    num_tasks = builder.load(num_tasks_pointer)
    builder.branch(claim_block)

    builder.position_at_end(claim_block)
    task_index = builder.atomic_rmw("add", task_counter_pointer, num_tasks.type(1), "monotonic")
    builder.cbranch(builder.icmp_signed("<", task_index, num_tasks), call_block, exit_block)

    builder.position_at_end(call_block)
    builder.call(kernel, [*arguments, task_index, num_tasks])
    builder.branch(claim_block)

    builder.position_at_end(exit_block)
    builder.ret_void()
    return worker


@intrinsic
def run_parallel_region(typing_context: Any, num_threads: types.Integer) -> Any:
    """Call the enclosing kernel again for each task index, in an OpenMP parallel region with ``num_threads`` threads.

    The last two arguments of the kernel must be ``task_index`` and ``num_tasks``, and it must not raise.
    """

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, args: list[ir.Value]) -> None:
        kernel = builder.function
        int32 = ir.IntType(32)
        *arguments, task_index, num_tasks = kernel.args
        job = cgutils.make_anonymous_struct(builder, [*arguments, task_index.type(0), num_tasks])
        # GOMP_parallel(function, data, num_threads, flags)
        operands = [
            _emit_worker_function(kernel, job.type),
            builder.bitcast(cgutils.alloca_once_value(builder, job), cgutils.voidptr_t),
            builder.trunc(args[0], int32),
            int32(0),
        ]
        function_type = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(cgutils.get_or_insert_function(builder.module, function_type, _GOMP_PARALLEL_SYMBOL), operands)

    return types.void(types.intp), emit_code
