from .budgets import end_reasoning as end_reasoning
from .settings import OperatorSettings as OperatorSettings
from .settings import operator_settings as operator_settings
from .wire import error_body as error_body
from .wire import reply_body as reply_body
from .wire import reply_events as reply_events
from .wire import server_event as server_event
