"""Lets the serving benchmark send the plugin a prompt with tools, and get no grammar for it.

The benchmark copies this to its server as `sitecustomize`. `parallel_tool_calls: false` is the
switch, since it does not change the prompt.
"""

from xtml_grammar.backends.servers.service import Service

_ticket = Service.ticket
Service.ticket = lambda service, request, *rest: (
    _ticket(service, request, *rest) if request.parallel else None
)
