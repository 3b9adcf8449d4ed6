import threading

from gpumodel.engine import device
from gpumodel.engine.library import ffi, load_library


def test_a_signal_handler_can_interrupt_while_cffi_holds_its_lock(monkeypatch):
    monkeypatch.setattr(device, "load_library", load_library.__wrapped__)  # one that no other test has used
    cpu = device.Device("cpu", device.DeviceSettings(threads=1))
    handler = threading.Thread(target=cpu.interrupt)
    with ffi()._lock:
        handler.start()
        handler.join(10)
        is_stuck = handler.is_alive()
    handler.join()
    assert not is_stuck
