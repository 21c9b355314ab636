// Shows the AXI monitor one misbehaving master after another, and prints what it says of each.
#include <functional>

#include "monitor.h"

using namespace diastole;

namespace {

using Edit = std::function<void(Requests&)>;

// Two cycles of a legal two-beat write and a legal read. The memory is ready only in the second.
void show(const char* name, const Edit& first, const Edit& second, bool irq = false) {
    const AddressMap map{{{0x1000, 0x4000, nullptr, true, false, 0}}};
    Monitor monitor(map);
    Requests requests{};
    requests.ar = requests.aw = {true, 0x1000, 1, 2, 1, 2};
    requests.wvalid = true;
    Responses responses{};
    first(requests);
    monitor.tick(requests, responses, false);
    responses.arready = responses.awready = responses.wready = true;
    second(requests);
    monitor.tick(requests, responses, irq);
    std::printf("%s: %s\n", name, monitor.violation.c_str());
}

}  // namespace

int main() {
    const Edit keep = [](Requests&) {};
    show("legal", keep, keep);
    show("dropped ar", keep, [](Requests& r) { r.ar.valid = false; });
    show("moved aw", keep, [](Requests& r) { r.aw.addr += 4; });
    show("changed w", keep, [](Requests& r) { r.wdata[3] = 1; });
    show("crossing", [](Requests& r) { r.ar.addr = 0x1ffc; }, keep);
    show("long", [](Requests& r) { r.ar.len = 256; }, keep);
    show("cached", [](Requests& r) { r.ar.attributes = 15; }, keep);
    show("wrapping", [](Requests& r) { r.aw.burst = 2; }, keep);
    show("early last", [](Requests& r) { r.wlast = true; }, keep);
    show("early irq", keep, keep, true);
}
