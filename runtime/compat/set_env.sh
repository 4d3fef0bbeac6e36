# Source this in bash, as you would CANN's, before building or running its programs.
ASCEND_HOME_PATH=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
export ASCEND_HOME_PATH ASCEND_TOOLKIT_HOME=$ASCEND_HOME_PATH
export LD_LIBRARY_PATH=$ASCEND_HOME_PATH/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export PATH=$ASCEND_HOME_PATH/bin:$PATH
