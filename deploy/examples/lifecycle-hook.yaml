# A CloudFormation stack that holds each terminating instance until its agent has drained it:
#
#   aws cloudformation deploy --stack-name nodesteward-hook --template-file lifecycle-hook.yaml \
#     --parameter-overrides Group=MY-GROUP
#
# Then install the chart with asg.hook=nodesteward, and grant iam/lifecycle-hook.json.
AWSTemplateFormatVersion: "2010-09-09"
Parameters:
  Group:
    Type: String
    Description: The name of the Auto Scaling group.
Resources:
  Hook:
    Type: AWS::AutoScaling::LifecycleHook
    Properties:
      AutoScalingGroupName:
        Ref: Group
      LifecycleHookName: nodesteward
      LifecycleTransition: autoscaling:EC2_INSTANCE_TERMINATING
      # The agent sends heartbeats while it drains, so this is only how long a dead agent is waited for.
      HeartbeatTimeout: 300
      DefaultResult: CONTINUE
