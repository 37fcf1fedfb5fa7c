"""How the ops of Paddle 3 are spelled in the older format, which the converters read."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Form:
    """One op of Paddle 3. Lists are separated by spaces.

    Attributes
    ----------
    kind : Its older name.
    inputs : A slot for each operand. Paddle 3 also passes settings as operands: ``axis`` is the
        attribute that such a constant becomes, and ``axis|AxisTensor`` has a slot for any other.
    attributes : Those that are honoured; ``new>old`` for one that was renamed.
    outputs : A slot for each of the first results.
    """

    kind: str
    inputs: str = "X"
    attributes: str = ""
    outputs: str = "Out"


#: The slot of an operand or a result that plays no part in inference.
UNUSED = "_"
#: Attributes that change no value.
NOTES = frozenset(
    """chunk_id is_test op_callstack op_device op_namescope op_role origin_id persistable place
    stop_gradient struct_name use_cudnn""".split()  # noqa: SIM905
)


def _alike(names: str, *form: str) -> dict[str, Form]:
    """Ops of one form; ``new>old`` for one that was renamed."""
    return {each.split(">")[0]: Form(each.split(">")[-1], *form) for each in names.split()}


_UNARY = """abs assign ceil cos erf exp floor hardswish>hard_swish log logical_not reciprocal relu
relu6 rsqrt sigmoid silu sin softsign sqrt square swish tanh"""
_BINARY = """add>elementwise_add subtract>elementwise_sub multiply>elementwise_mul
divide>elementwise_div maximum>elementwise_max minimum>elementwise_min elementwise_pow
floor_divide>elementwise_floordiv remainder>elementwise_mod equal not_equal less_than less_equal
greater_than greater_equal logical_and logical_or logical_xor bmm"""
_WINDOW = "data_format padding_algorithm paddings strides"
_POOL = "adaptive ceil_mode global_pooling kernel_size>ksize paddings strides"
_BOUNDS = "Input starts|StartsTensor ends|EndsTensor"
_INTERPOLATIONS = " ".join(
    f"{each}_interp>{each}_interp_v2"
    for each in ("nearest", "linear", "bilinear", "trilinear", "bicubic")
)

FORMS: Mapping[str, Form] = {
    **_alike(_UNARY),
    **_alike(_BINARY, "X Y"),
    **_alike("softmax log_softmax flip unbind", "X", "axis"),
    **_alike(
        "sum>reduce_sum mean>reduce_mean max>reduce_max min>reduce_min prod>reduce_prod",
        "X dim",
        "axis>dim dtype>out_dtype keepdim>keep_dim reduce_all",
    ),
    **_alike("argmax>arg_max argmin>arg_min", "X axis", "dtype flatten keepdims"),
    **_alike(
        "conv2d depthwise_conv2d conv3d", "Input Filter", f"{_WINDOW} dilations groups", "Output"
    ),
    **_alike(
        "conv2d_transpose depthwise_conv2d_transpose conv3d_transpose",
        "Input Filter output_size",
        f"{_WINDOW} dilations groups output_padding output_size",
        "Output",
    ),
    **_alike("pool2d pool3d", "X ksize", f"{_WINDOW} {_POOL} exclusive pooling_type"),
    **_alike("max_pool2d_with_index max_pool3d_with_index", "X", _POOL, "Out Mask"),
    **_alike(
        _INTERPOLATIONS,
        "X OutSize SizeTensor Scale",
        "align_corners align_mode data_format>data_layout interp_method out_d out_h out_w scale",
    ),
    **_alike(
        "batch_norm batch_norm_>batch_norm sync_batch_norm_>batch_norm",
        "X Mean Variance Scale Bias",
        "data_format>data_layout epsilon momentum trainable_statistics use_global_stats",
        "Y",
    ),
    **_alike(
        "rnn rnn_>rnn",
        "Input PreState WeightList SequenceLength _",
        "dropout_prob hidden_size input_size is_bidirec mode num_layers seed",
        "Out _ State",
    ),
    **_alike("assign_value assign_value_>assign_value", UNUSED, "dtype shape values"),
    **_alike("shape shape64", "Input"),
    **_alike("squeeze>squeeze2 unsqueeze>unsqueeze2", "X axes"),
    "add_n": Form("sum"),
    "arange": Form("range", "Start End Step", "dtype"),
    "cast": Form("cast", "X", "dtype>out_dtype"),
    "channel_shuffle": Form("channel_shuffle", "X", "data_format groups"),
    "clip": Form("clip", "X min max"),
    "concat": Form("concat", "X axis|AxisTensor"),
    "cumsum": Form("cumsum", "X axis", "exclusive flatten reverse"),
    "dropout": Form(
        "dropout", "X _ dropout_prob", "fix_seed mode>dropout_implementation p>dropout_prob seed"
    ),
    "elu": Form("elu", "X", "alpha"),
    "embedding": Form("lookup_table_v2", "Ids W", "padding_idx sparse"),
    "expand": Form("expand_v2", "X shape|Shape"),
    "expand_as": Form("expand_as_v2", "X Y", "target_shape"),
    "flatten": Form("flatten_contiguous_range", "X", "start_axis stop_axis"),
    "full": Form("fill_constant", "", "dtype shape value"),
    "full_int_array": Form("assign_value", "", "dtype value>values"),
    "full_like": Form("fill_any_like", "X value", "dtype"),
    "full_with_tensor": Form("fill_constant", "value|ValueTensor shape|ShapeTensor", "dtype"),
    "gather": Form("gather", "X Index axis|Axis"),
    "gather_nd": Form("gather_nd", "X Index"),
    "gelu": Form("gelu", "X", "approximate"),
    "grid_sample": Form("grid_sampler", "X Grid", "align_corners mode padding_mode", "Output"),
    "group_norm": Form("group_norm", "X Scale Bias", "data_format>data_layout epsilon groups", "Y"),
    "hardsigmoid": Form("hard_sigmoid", "X", "offset slope"),
    "index_select": Form("index_select", "X Index", "axis>dim"),
    "instance_norm": Form("instance_norm", "X Scale Bias", "epsilon", "Y"),
    "layer_norm": Form("layer_norm", "X Scale Bias", "begin_norm_axis epsilon", "Y"),
    "leaky_relu": Form("leaky_relu", "X", "negative_slope>alpha"),
    "matmul": Form("matmul_v2", "X Y", "transpose_x>trans_x transpose_y>trans_y"),
    "mish": Form("mish", "X", "lambda>threshold"),
    "p_norm": Form("p_norm", "X", "asvector axis epsilon keepdim porder"),
    "pad": Form("pad", "X pad_value", "paddings"),
    "pad3d": Form("pad3d", "X paddings|Paddings", "data_format mode pad_value>value"),
    "pixel_shuffle": Form("pixel_shuffle", "X", "data_format upscale_factor"),
    "pow": Form("pow", "X", "y>factor"),
    "prelu": Form("prelu", "X Alpha", "data_format mode"),
    "reshape": Form("reshape2", "X shape|ShapeTensor"),
    "roll": Form("roll", "X shifts|ShiftsTensor", "axis"),
    "scale": Form("scale", "X scale|ScaleTensor", "bias bias_after_scale"),
    "slice": Form("slice", _BOUNDS, "axes decrease_axis infer_flags"),
    "softplus": Form("softplus", "X", "beta threshold"),
    "split": Form("split", "X sections|SectionsTensorList axis|AxisTensor"),
    "split_with_num": Form("split", "X axis|AxisTensor", "num"),
    "stack": Form("stack", "X", "axis", "Y"),
    "strided_slice": Form("strided_slice", f"{_BOUNDS} strides|StridesTensor", "axes"),
    "tile": Form("tile", "X repeat_times|RepeatTimes"),
    "topk": Form("top_k_v2", "X k|K", "axis largest sorted", "Out Indices"),
    "transpose": Form("transpose2", "X", "perm>axis"),
    "unstack": Form("unstack", "X", "axis num", "Y"),
    "where": Form("where", "Condition X Y"),
}
