"""Every name that the user docs and examples of a release show is still where they show it. Rows are only added."""

import inspect
from importlib import import_module
from operator import attrgetter

import numpy as np
import pytest

import gpumodel
import providers
from gpumodel.runs import read_run
from tests.helpers.fixtures import small_project
from tests.helpers.running import NEW_RUN, run

__all__ = ["small_project"]

OPTION_KINDS = "Integer Float String Path Boolean Duration Range KeyValue List"
IMPORTS = {
    "convnet": "ConvNet Driver",
    "shownet": "ShowConvNet ShowNetError",
    "gpumodel": """CheckpointWriter ConvNet IGPUModel Model ModelStateException Observer Prediction UserError
        __version__ load train""",
    "gpumodel.checkpoint": "CheckpointError",
    "gpumodel.driver": "NonFiniteError Observer RunStopped events",
    "gpumodel.errors": "UserError",
    "gpumodel.example": "DEFAULTS",
    "gpumodel.model.tuning": "Tuner",
    "gpumodel.net": "LayerParsingError for_testing",
    "gpumodel.observers": "Judged",
    "gpumodel.options": "OptionsParser OptionExpression " + OPTION_KINDS.replace(" ", "OptionParser ") + "OptionParser",
    "gpumodel.runs": "Measurement RunRecord RunRecordError find_runs read_run",
    "gpumodel.show": "BatchPredictor cost_curves draw_cost draw_filters draw_predictions filter_sheet save_figure",
    "providers": """CIFARDataProvider CroppedCIFARDataProvider DataProvider DataProviderException ImageDataProvider
        LabeledDataProvider LabeledMemoryDataProvider MatricesDataProvider MemoryDataProvider PixelBatch Recipe
        SequenceDataProvider UnpickleError UnreadableImage alphanum_key find_files load_image load_pickle save_pickle
        save_sequences""",
}

# By module, calls as the docs write them: `_` stands for a positional argument, and `name=` for a keyword.
CALLS = {
    "gpumodel": """
        train(_,_,_,_,test=,task=,class_names=,epochs=,minibatch=,seed=,run_folder=,verbose=,options=)
        train(_,_,layers=,params=,device=,precision=,threads=,gpu=)
        load(_,device=,precision=,threads=,gpu=,output=,data_path=,data_provider=)
        Model.predict(_,_,multiview=,tta=) Model.predict_files(_,_,multiview=,on_unreadable=,tta=)
        Model.features(_,_,_,multiview=,tta=) Model.weights(_,_,index=) Model.biases(_,_) Model.save(_,_)
        Prediction.top(_,_) Prediction.labels(_,threshold=)
        IGPUModel(_,_,_) IGPUModel.parse_options(_,argv=) IGPUModel.load_checkpoint(_)
        IGPUModel.get_options_parser() IGPUModel.fill_missing_options(_) Observer(_) Observer.notify(_,_)
        ConvNet(_,_) ConvNet(_,_,dp_params=) ConvNet.get_layer_idx(_,_,check_type=) ConvNet.get_case_order(_,_)
        ConvNet.make_sample_provider(_,_) ConvNet.set_driver(_)""",
    "convnet": "Driver.on_start_batch(_,_,_) Driver.on_finish_batch(_)",
    "shownet": "ShowConvNet.plot_cost(_) ShowConvNet.plot_filters(_) ShowConvNet.plot_predictions(_)",
    "gpumodel.driver": """
        events.TrainingStarted(folder=) events.WorkBegan(folder=,branched=) events.BatchStarted(epoch=,batchnum=)
        events.BatchFinished(epoch=,batchnum=,output=,seconds=,waited=) events.TestStarted()
        events.TestBatchFinished(batchnum=,output=,seconds=) events.TestFinished(output=,scheduled=)
        events.ValidationFinished(output=) events.Measured(measurement=) events.RoundFinished(seconds=,tested=)
        events.CheckpointSaved(path=) events.CostNotFinite() events.Notice(text=,warning=)
        events.TrainingEnded(finished=,resume_from=,status=,error=)""",
    "gpumodel.net": "for_testing(_,_)",
    "gpumodel.observers": "Judged(title=,basis=,value=,loss=,scheduled=)",
    "gpumodel.options": """
        OptionsParser.add_option(_,_,_,_,_,default=,optional=,choices=,minimum=,maximum=,set_once=,save=)
        OptionsParser.add_option(_,_,_,_,_,excuses=,requires=,group=,aliases=,relative_to=,yields=)
        OptionsParser.builtin(_,_) OptionsParser.missing_options(_) OptionsParser.get_value(_,_)""",
    "gpumodel.runs": "find_runs(_,on_error=) read_run(_) RunRecord.annotate(_,_) RunRecord.metrics(_,kind=)",
    "gpumodel.show": """
        cost_curves(_,_,_,_,batches_per_epoch=,test_freq=) filter_sheet(_,_,_,normalise=) draw_filters(_,_)
        save_figure(_,_) BatchPredictor(_,_,_) BatchPredictor.sample(_,_)""",
    "providers": """
        DataProvider(data_dir=,batch_range=,init_epoch=,init_batchnum=,dp_params=,test=)
        DataProvider.register_data_provider(_,_,_) DataProvider.get_instance(_,type=,test=)
        DataProvider.get_batch(_,_) DataProvider.get_next_batch(_) DataProvider.advance_batch(_)
        DataProvider.get_data_dims(_,idx=) DataProvider.get_data_shape(_,idx=) DataProvider.batch_rng(_,_,_)
        DataProvider.describe_preprocessing(_) DataProvider.get_next_device_batch(_)
        LabeledDataProvider.get_num_classes(_) CIFARDataProvider.get_plottable_data(_,_)
        SequenceDataProvider(_,test=,dp_params=) SequenceDataProvider.locate_cases(_,_) Recipe.from_description(_)
        load_image(_,_) find_files(_) load_pickle(_) save_pickle(_,_)
        save_sequences(_,train=,test=,label_names=,steps=,batch_size=)""",
}

# As in CALLS, on an IGPUModel.
HOOKS = """
    start() run() get_gpus() fill_excused_options() make_observers() init_data_providers() init_model_state()
    import_model() init_model_lib() load_batch(_) get_next_batch(_) parse_batch_data(_,_) start_batch(_,_)
    finish_batch() sync_with_host() get_test_error() aggregate_test_outputs(_) conditional_save() save_state()
    find_non_finite_layer() cleanup() describe_device() get_repeated_options() set_var(_,_) interrupt_batch()
    get_interrupted_step() measure(_,_) notify(_) end_training(_,_) get_costs_per_case(_) get_rates()
    get_hyperparameters() get_source_files() get_images() get_finish_time()"""
MODEL_ATTRIBUTES = """
    print_model_state print_iteration print_train_results print_costs print_test_results print_test_status
    print_elapsed_time print_train_time op op.program device_ids dp_params train_data_provider test_data_provider
    model_state run_seed epoch batchnum skip_steps owns_process train_outputs test_outputs save_file save_path
    layers net.layers driver.on_start_batch driver.on_finish_batch libmodel.startBatch libmodel.startMultiviewTest
    libmodel.startFeatureWriter libmodel.finishBatch libmodel.syncWithHost libmodel.decodeJpeg"""
PROVIDER_ATTRIBUTES = "data_dir batch_meta dp_params test keeps_order wanted_cases data_mean data_dic"
DP_PARAMS = "convnet multiview_test crop_border inner_size scalar_mean color_noise minibatch_size seed dialect"
RUN_ATTRIBUTES = """
    id name model seed status options hyperparameters folder command notes best_checkpoint best.metric best.value
    best.measured_on best.higher_is_better best.step best.epoch best.batchnum"""
TRAINED_ATTRIBUTES = "history.train history.test task class_names input_shape layer_names"


def missing(owner, names):
    def has(name):
        try:
            attrgetter(name)(owner)
        except AttributeError:
            return False
        return True

    return [name for name in names.split() if not has(name)]


def refused(owner, calls):
    """The calls whose arguments do not fit the signature."""

    def fits(call):
        name, _, words = call.rstrip(")").partition("(")
        keywords = {word[:-1]: None for word in words.split(",") if word.endswith("=")}
        try:
            inspect.signature(attrgetter(name)(owner)).bind(*[None] * words.split(",").count("_"), **keywords)
        except (AttributeError, TypeError):
            return False
        return True

    return [call for call in calls.split() if not fits(call)]


@pytest.mark.parametrize("module", IMPORTS)
def test_imports(module):
    exec(f"from {module} import {', '.join(IMPORTS[module].split())}", imported := {})
    assert set(imported) > set(IMPORTS[module].split())


@pytest.mark.parametrize("module", CALLS)
def test_calls(module):
    assert refused(import_module(module), CALLS[module]) == []


def test_the_tensorflow_provider():
    pytest.importorskip("tensorflow")
    assert refused(import_module("providers.tensorflow_dataset"), "TFDatasetProvider.make_dataset(_,_)") == []


def test_every_model_has_the_hooks():
    assert refused(object.__new__(type("Own", (gpumodel.IGPUModel,), {})), HOOKS) == []


def test_a_run_and_what_it_leaves():
    model = run(NEW_RUN)
    assert refused(model, HOOKS) == []
    assert missing(model, MODEL_ATTRIBUTES) == []
    assert missing(model.op.options["num_epochs"], "default value_given inherited") == []
    assert missing(gpumodel.Observer(model), "model state state_types") == []
    assert isinstance(model.test_data_provider, providers.CIFARDataProvider)
    assert missing(model.test_data_provider, PROVIDER_ATTRIBUTES) == []
    assert set(model.dp_params) >= set(DP_PARAMS.split())

    checkpoint = gpumodel.IGPUModel.load_checkpoint("run")
    assert checkpoint["model_state"]["layers"]["conv"]["weights"][0].shape == (27, 4)
    assert checkpoint["op"].get_value("num_epochs") == 1

    record = read_run("run")
    assert missing(record, RUN_ATTRIBUTES) == []
    assert missing(record.metrics("test")[0], "epoch values") == []

    trained = gpumodel.load("run", device="cpu")
    assert missing(trained, TRAINED_ATTRIBUTES) == []
    assert missing(trained.predict(np.zeros((1, 8, 8, 3), np.uint8)), "values names classes class_names") == []
