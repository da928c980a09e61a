#pragma once

namespace longhaul::cluster {

// From here on TERM, INT, USR1 and USR2 only leave a stop request for the next vote, however often they come.
// Loading LibTorch takes long before main begins, so this needs no initialized library and may be called from the
// executable's .preinit_array. Call it again in main: some network libraries take signals over as they load.
void install_stop_handlers();

}  // namespace longhaul::cluster
